#pragma once

#include <string>
#include <vector>

#include "common/spec/surveyed_fields.hpp"
#include "loader_worker/store/store.hpp"

namespace stoker {

struct FileList {
  std::vector<std::string> paths;  // absolute
  // A glob whose matches come in another order under the other "sort", if there is one.
  std::string ambiguous_glob;
  std::vector<std::string> stems;  // what the stars stand for, if it is all one glob
};

// A name that exists is taken as it is, even if it has brackets.
FileList expand_files(const std::vector<std::string>& patterns, const SurveyRequest& request,
                      Store& store);

// Whether a path or a glob, which is absolute, leads to that file by any of its names.
bool leads_to(const std::string& pattern, const FileStamp& file, Store& store);

}  // namespace stoker
