#include "loader_worker/format/hdf5/pipeline.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <vector>

namespace stoker {
namespace {

struct Stage {
  std::uint32_t id = 0;
  std::string name;              // may be empty
  std::optional<Filter> filter;  // if we can undo it
};

std::vector<Stage> stages_of(hid_t creation) {
  std::vector<Stage> stages(std::max(H5Pget_nfilters(creation), 0));
  for (std::size_t index = 0; index < stages.size(); ++index) {
    std::array<unsigned, 8> values{};
    std::size_t value_count = values.size();
    std::array<char, 64> stored_name{};
    Stage& stage = stages[index];
    stage.id = H5Pget_filter2(creation, index, nullptr, &value_count, values.data(),
                              stored_name.size() - 1, stored_name.data(), nullptr);
    stage.filter = parse_filter(stage.id, values);
    const char* own_name = name_of_filter(stage.id);
    stage.name = own_name != nullptr ? own_name : stored_name.data();
    // Plug-ins append their address.
    stage.name.erase(std::min(stage.name.find(';'), stage.name.size()));
  }
  return stages;
}

std::optional<std::string> missing_among(const std::vector<Stage>& stages) {
  for (const Stage& stage : stages) {
    if (stage.filter) continue;
    if (name_of_filter(stage.id) != nullptr)
      return fmt::format("an unknown variant of {} (filter {})", stage.name, stage.id);
    if (H5Zfilter_avail(static_cast<H5Z_filter_t>(stage.id)) > 0) continue;
    if (stage.name.empty()) return fmt::format("filter {}", stage.id);
    return fmt::format("{} (filter {})", stage.name, stage.id);
  }
  return std::nullopt;
}

}  // namespace

void examine_filters(hid_t creation, DatasetFacts& facts, Layout& layout) {
  const std::vector<Stage> stages = stages_of(creation);
  for (const Stage& stage : stages) {
    facts.filters.push_back(stage.name.empty() ? fmt::format("filter {}", stage.id) : stage.name);
    if (!stage.filter) {
      facts.why_library = "filtered by " + facts.filters.back();
    } else if (layout.filter_count == kMostFilters) {
      facts.why_library = fmt::format("filtered more than {} times", kMostFilters);
    } else {
      layout.filters[layout.filter_count++] = *stage.filter;
    }
  }
  facts.missing_filter = missing_among(stages);
  layout.is_decoded_whole = !stages.empty();
}

std::optional<std::string> missing_filter_of(hid_t creation) {
  return missing_among(stages_of(creation));
}

bool shrinks_before_lzf(hid_t creation) {
  bool may_shrink = false;
  for (const Stage& stage : stages_of(creation)) {
    if (stage.id == kLzfFilter && may_shrink) return true;
    may_shrink |= stage.id != kShuffleFilter && stage.id != kFletcher32Filter;
  }
  return false;
}

}  // namespace stoker
