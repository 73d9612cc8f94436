#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace stoker {

struct RepackArguments {
  std::string input;
  std::string output;
  bool overwrite = false;
  bool shuffle = false;
  std::uint64_t seed = 0;
  std::vector<std::string> fields;
  std::map<std::string, std::string> keys;  // a stream's; empty text if not given
};

void run_repack(const RepackArguments& arguments, bool as_json);

}  // namespace stoker
