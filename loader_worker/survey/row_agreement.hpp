// Row i of every field must be the same sample.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "loader_worker/survey/agenda.hpp"
#include "loader_worker/survey/findings.hpp"

namespace stoker {

// Among one file's fields. Labels are read only if they are not one array.
class RowLabelCheck {
 public:
  explicit RowLabelCheck(std::string file) : file_(std::move(file)) {}

  void add(const std::string& dataset, Labels labels);
  const RowDigest& digest(const std::string& dataset, Labels& labels);

 private:
  std::string file_;
  std::string first_dataset_;
  Labels first_;
  std::map<std::uint64_t, RowDigest> digests_;  // by key
};

[[noreturn]] void refuse_lengths(const std::string& place, const std::string& dataset,
                                 std::uint64_t rows, const std::string& first,
                                 std::uint64_t first_rows);

// `parts` has each field's. Returns the number of rows, or 0 if no field has its own.
std::uint64_t require_agreeing_rows(const Agenda& agenda,
                                    const std::vector<std::vector<PartOf>>& parts);

}  // namespace stoker
