// The arrays of an inspection's report, gathered by what they are: "data/demo_3/actions" in any
// file is one of "data/demo_*/actions".
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/spec/dtype.hpp"
#include "common/spec/json_fwd.hpp"

namespace stoker {

// A dataset, or a group that a convention reads as one.
struct ListedArray {
  std::size_t file = 0;
  std::string name;
  Shape shape;
  const Json* facts = nullptr;  // its entry in the report
};

struct ArraySet {
  enum class Kind : std::uint8_t { kNumbers, kRecords, kLists, kText, kUnreadable };

  std::string pattern;
  // The pattern up to the end of its last name with a star, if it has any. A family is numbered, or
  // else many and alike.
  std::string family;
  bool sorts_numerically = false;  // its order by bytes would put 10 before 2
  Kind kind = Kind::kNumbers;
  std::vector<ListedArray> arrays;  // of one rank, in the report's order

  const Shape& shape() const { return arrays.front().shape; }
  std::size_t rank() const { return shape().size(); }
  // That of the first array that has it, or null.
  const Json& fact(const char* key) const;
  // Whether the arrays differ along any axis from `first` up to `end`.
  bool differs(std::size_t first, std::size_t end) const;
  // Along each axis.
  Shape least() const;
  Shape largest() const;
};

// In time that is linear in the names. The result refers to `files`.
std::vector<ArraySet> array_sets_in(const Json& files);

// With a star for each run of digits.
std::string numbers_starred(std::string_view name);

}  // namespace stoker
