#include "loader_worker/format/hdf5/pipeline.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <vector>

#include "loader_worker/format/hdf5/failures.hpp"

namespace stoker {

std::vector<FilterStage> filters_of(hid_t creation) {
  std::vector<FilterStage> stages(std::max(H5Pget_nfilters(creation), 0));
  for (std::size_t index = 0; index < stages.size(); ++index) {
    std::array<unsigned, 8> values{};
    std::size_t value_count = values.size();
    std::array<char, 64> stored_name{};
    FilterStage& stage = stages[index];
    stage.id = H5Pget_filter2(creation, index, nullptr, &value_count, values.data(),
                              stored_name.size() - 1, stored_name.data(), nullptr);
    stage.filter = parse_filter(stage.id, values);
    const char* own_name = name_of_filter(stage.id);
    stage.name = own_name != nullptr ? own_name : stored_name.data();
    // Plug-ins append their address.
    stage.name.erase(std::min(stage.name.find(';'), stage.name.size()));
    if (stage.name.empty()) stage.name = fmt::format("filter {}", stage.id);
  }
  return stages;
}

std::optional<std::string> missing_filter_of(hid_t creation) {
  for (const FilterStage& stage : filters_of(creation)) {
    if (stage.filter) continue;
    if (name_of_filter(stage.id) != nullptr)
      return fmt::format("an unknown variant of {} (filter {})", stage.name, stage.id);
    const Hdf5Calls forgiven;  // it fails where there is no folder of plug-ins
    if (H5Zfilter_avail(static_cast<H5Z_filter_t>(stage.id)) > 0) continue;
    if (stage.name == fmt::format("filter {}", stage.id)) return stage.name;
    return fmt::format("{} (filter {})", stage.name, stage.id);
  }
  return std::nullopt;
}

}  // namespace stoker
