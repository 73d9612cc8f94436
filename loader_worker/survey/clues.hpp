// The facts in an inspection's report from which keys are guessed.
#pragma once

#include <set>
#include <string>

#include "common/spec/json_fwd.hpp"
#include "common/spec/surveyed_fields.hpp"
#include "loader_worker/array/format.hpp"

namespace stoker {

// Those that cost next to nothing, so that every dataset has them.
void add_plain_clues(const std::string& name, Node& node, Json& dataset);

// The others are given for a bounded number of files, groups and datasets. None is worth a failure:
// whoever reads what is damaged will say so.
class ClueFinder {
 public:
  explicit ClueFinder(const SurveyRequest& request) : request_(request) {}

  // `datasets` are the entries of those `names`, and `report` is the file's.
  void add_clues(const File& file, const std::vector<std::string>& names, Json& datasets,
                 Json& report);

 private:
  Json group_report(const File& file, const std::string& name);

  const SurveyRequest& request_;
  std::size_t files_ = 0;
  std::size_t arrays_read_ = 0;
  std::set<std::string> composed_;  // groups that were arrays in an earlier file
};

}  // namespace stoker
