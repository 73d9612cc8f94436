#include "loader_worker/hdf5/pipeline.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace stoker {

void examine_filters(hid_t creation, DatasetFacts& facts, Layout& layout) {
  const int count = H5Pget_nfilters(creation);
  for (int index = 0; index < count; ++index) {
    std::array<unsigned, 8> values{};
    std::size_t value_count = values.size();
    std::array<char, 64> stored_name{};
    const H5Z_filter_t id = H5Pget_filter2(creation, index, nullptr, &value_count, values.data(),
                                           stored_name.size() - 1, stored_name.data(), nullptr);
    std::string name = stored_name.data();
    name.erase(std::min(name.find(';'), name.size()));  // plug-ins append their address
    if (name.empty()) name = fmt::format("filter {}", id);
    facts.filters.push_back(name);
    if (can_decode(id) && layout.filter_count < kMostFilters) {
      layout.filters[layout.filter_count++] = {static_cast<std::uint32_t>(id),
                                               id == kShuffleFilter ? values[0] : 0};
      continue;
    }
    facts.why_library = "filtered by " + name;
    if (H5Zfilter_avail(id) <= 0) facts.missing_filter = fmt::format("{} (filter {})", name, id);
  }
  layout.is_decoded_whole = count > 0;
}

}  // namespace stoker
