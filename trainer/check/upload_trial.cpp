#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "common/shm/segment.hpp"
#include "trainer/check/seeded_data.hpp"
#include "trainer/check/trials.hpp"

namespace stoker::trainer {

Flaw try_uploads(Backend& device) {
  constexpr std::size_t kValues = 20'000;
  constexpr std::size_t kBytes = kValues * sizeof(float);
  const Mapping ring(create_segment(kBytes).get());
  std::vector<std::byte> elsewhere(kBytes);
  std::vector<std::byte> arrived(kBytes);
  const auto uploader = device.uploader(ring.bytes(), std::array{kBytes});
  for (std::uint32_t batch = 0; batch < 4; ++batch) {
    const bool is_in_ring = batch != 2;
    const std::span<std::byte> field = is_in_ring ? ring.bytes().first(kBytes) : elsewhere;
    const std::vector<float> values = noise(batch, kValues, -1, 1);
    std::ranges::copy(as_bytes(std::span(values)), field.begin());
    uploader->upload(std::array{as_bytes(field)});
    device.read(uploader->receive().front(), arrived);
    if (!std::ranges::equal(field, arrived))
      return fmt::format("a field from {} the ring arrived changed", is_in_ring ? "in" : "outside");
  }
  return std::nullopt;
}

}  // namespace stoker::trainer
