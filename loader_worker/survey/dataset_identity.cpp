#include "loader_worker/survey/dataset_identity.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "common/plan/permutation.hpp"
#include "loader_worker/format/hdf5/driver.hpp"

namespace stoker {

std::uint64_t address_of(hid_t object) {
#if H5_VERSION_GE(1, 12, 0)
  H5O_info2_t info{};
  H5Oget_info3(object, &info, H5O_INFO_BASIC);
  std::uint64_t address = 0;
  std::memcpy(&address, &info.token, sizeof address);
  return address;
#else
  H5O_info_t info{};
  H5Oget_info2(object, &info, H5O_INFO_BASIC);
  return info.addr;
#endif
}

std::uint64_t dataset_key(hid_t dataset) {
  return derive_key({file_holding(dataset).identity(), address_of(dataset)});
}

// Stored states hold the result, so it must not depend on which filters this version can undo.
std::uint64_t sample_of_content(hid_t dataset, const DatasetFacts& facts) {
  const Layout& layout = *facts.layout;
  DataFile& file = file_holding(dataset);
  std::array<std::byte, 2048> block{};
  std::uint64_t hash = 0;
  const auto add = [&](std::uint64_t address, std::uint64_t bytes) {
    if (address > file.stamp().bytes || bytes > file.stamp().bytes - address)
      return;  // reading will tell
    const auto part = std::span(block).first(std::min<std::uint64_t>(bytes, block.size()));
    file.read(address, part);
    hash = derive_key({hash, bytes, hash_bytes(part)});
  };
  const std::uint64_t chunks = layout.chunk_count(facts.rows);
  const std::uint64_t bytes = saturating_product(element_count(facts.dims), layout.element.bytes);
  for (std::uint64_t half = 0; half <= 2 && chunks > 0; ++half) {
    if (layout.route == Route::kContiguous) {
      const std::uint64_t start = (bytes - std::min<std::uint64_t>(bytes, block.size())) * half / 2;
      add(facts.address + start, bytes - start);
    } else if (facts.storage == "chunked") {
      if (const auto chunk =
              locate_chunk_number(dataset, layout, facts.rows, (chunks - 1) * half / 2)) {
        add(chunk->address, chunk->bytes);
      }
    }
  }
  return hash;
}

}  // namespace stoker
