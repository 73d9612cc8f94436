#include "client/link/sharing.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <random>
#include <string_view>

#include "common/error.hpp"

namespace stoker {

Sharing::Sharing(std::uint64_t memory_bytes)
    : memory_bytes_(memory_bytes), sharer_(std::random_device{}() % JointWork::kSharers) {}

bool Sharing::is_wanted() {
  const char* setting = std::getenv("STOKER_SHARING");
  const std::string_view word = setting == nullptr ? "" : setting;
  if (word.empty() || word == "on" || word == "off") return word != "off";
  throw SpecError(fmt::format(R"(STOKER_SHARING is "{}". Set it to on or off.)", word));
}

std::uint64_t Sharing::make_room_beside(std::uint64_t taken_bytes) {
  constexpr std::uint64_t kLeastRoomBytes = 256 * kKiB;  // within what any plan sets aside
  std::uint64_t room =
      std::max(kLeastRoomBytes,
               std::min(memory_bytes_ / 16, memory_bytes_ - std::min(memory_bytes_, taken_bytes)));
  std::ranges::sort(records_, {}, &JointSegment::allocated_bytes);
  for (std::size_t kept = 0; kept < records_.size(); ++kept) {
    const std::uint64_t bytes = records_[kept]->allocated_bytes();
    if (bytes > room) {
      records_.resize(kept);
    } else {
      room -= bytes;
    }
  }
  return room;
}

void Sharing::renew_holds() const {
  for (JointWork::Hold* hold : holds) hold->renew();
}

void Sharing::note_progress(std::uint64_t steps) {
  if (std::exchange(steps_, steps) != steps) renew_holds();
}

}  // namespace stoker
