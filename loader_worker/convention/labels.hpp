// What stands along an axis: the names of columns, coordinates, and the labels of rows. All throw
// Unreadable.
#pragma once

#include "loader_worker/convention/interpret.hpp"

namespace stoker {

// False for those of a kind that can't be compared.
bool has_any(const Labels& labels);
bool are_names(const Labels& labels);
std::vector<std::string> names_in(Labels& labels, std::uint64_t count);

// Such as "721 from 90 to -90 (hash 5d0e11c2)". Equal for the same values as float32.
std::string digest_of_coordinates(Labels& labels);

// The same of the first few numbers along each axis, for an array that may be large.
std::string digest_of_corner(std::unique_ptr<Node> node);

// Of each wanted name among `names`, or else among the labels' aliases.
std::vector<std::uint64_t> places_of(const std::vector<std::string>& wanted,
                                     const std::vector<std::string>& names, const Labels& labels);

// Makes a row of just those columns, in that order.
void pick_columns(const std::vector<std::uint64_t>& places, Interpretation& how);

// In seconds, of labels that are times.
struct TimeSpan {
  double first = 0;
  double last = 0;
  double longest_step = 0;

  void serialize(auto& archive) { archive(first, last, longest_step); }
};

// A hash of a list of labels, which can be had from those of its pieces however it is cut.
struct RowDigest {
  enum class Kind : std::uint8_t { kNumbers, kNames, kMatches };

  Kind kind = Kind::kNumbers;
  std::uint64_t rows = 0;
  std::uint64_t hash = 0;
  bool only_counts = true;  // from 0, in each piece, as a writer does that was given no labels
  std::optional<TimeSpan> times;  // of the first piece

  void add(std::string_view label);
  void append(const RowDigest& later);
  bool contradicts(const RowDigest& other) const {
    return kind == other.kind && rows == other.rows && hash != other.hash &&
           !(only_counts && other.only_counts);
  }
  void serialize(auto& archive) { archive(kind, rows, hash, only_counts, times); }
};

RowDigest digest_of_rows(Labels& labels);

}  // namespace stoker
