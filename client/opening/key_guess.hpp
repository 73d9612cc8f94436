// The keys that most likely load some files, as a pure function of their inspection.
#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "client/opening/array_sets.hpp"

namespace stoker {

struct LeftOut {
  std::string name;  // of a dataset, a member, an attribute or a file
  std::string because;
};

struct KeyGuess {
  // Something in the files that fields are made of.
  struct Source {
    std::string name;       // as in LeftOut
    std::string last_name;  // which a message about it would have
    bool is_extra = false;  // a constant or an attribute
  };

  Json keys;           // null if nothing is left to load
  std::string sample;  // what one is, in words
  std::vector<LeftOut> left_out;
  std::vector<Source> sources;  // the bulk first
};

struct GuessBrief {
  const Json& files;  // of the report
  std::vector<ArraySet> sets;
  std::vector<std::string> given_files;        // paths and globs, as they were typed
  std::vector<std::size_t> origins;            // for each file, the one of those that it came from
  std::map<std::string, std::string> refused;  // sources that have not opened, and why
};

KeyGuess guess_keys(const GuessBrief& brief);

}  // namespace stoker
