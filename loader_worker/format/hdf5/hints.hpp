// Tells distant files what libhdf5 is about to read, which it would ask for one piece at a time.
// None of this throws: whatever fails here fails again when it is read in earnest.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "loader_worker/format/hdf5/file.hpp"

namespace stoker {

// The headers of the objects along those paths, and the files that external links lead to.
void expect_objects(hid_t file, std::span<const std::string> paths);

// The heaps that hold a box of strings of varying length.
void expect_strings(hid_t dataset, const ArrayFacts& facts, const Box& box);

// Keeps ahead of a visit to all of a file's links, depth first and in order of name.
class VisitHints {
 public:
  explicit VisitHints(const Hdf5File& file);

  void reach(const std::string& path);

 private:
  struct Group {
    std::string prefix;
    std::vector<std::string> names;
    std::size_t reached = 0;
  };

  const Hdf5File& file_;
  bool is_heeded_;
  std::vector<Group> groups_;  // from the root to the latest link
};

}  // namespace stoker
