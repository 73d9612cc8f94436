// Where an array's rows are stored: in itself, or in slices of the arrays of a virtual dataset.
#pragma once

#include "loader_worker/survey/findings.hpp"

namespace stoker {

struct Slice {
  FoundSlice found;  // without its numbers
  KnownFile named_file;
  KnownFile data_file;
  std::optional<Layout> layout;
};

struct Slices {
  std::vector<Slice> slices;  // in the order of their rows
  std::vector<std::string> other_files;
  std::uint64_t origins = 0;
};

Slices slices_of(const File& file, Interpreted& array, const FieldSpec& field, Format& format);

}  // namespace stoker
