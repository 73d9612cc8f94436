#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/spec/stream_spec.hpp"

namespace stoker {

// A stream as a command line gives it.
struct StreamArguments {
  std::vector<std::string> paths;  // data files, or one JSON file with a job or a stream's keys
  std::vector<std::string> fields;
  std::map<std::string, std::string> keys;  // override the file's; empty text if not given

  bool is_job() const;
};

StreamSpec stream_spec_from(const StreamArguments& arguments);

}  // namespace stoker
