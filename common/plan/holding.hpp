// How a field's rows lie in files and in memory, and which of them a sample has.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>
#include "common/arithmetic.hpp"
#include "common/spec/field_spec.hpp"

namespace stoker {

// The packed forms, from kByArray to kSparse, hold rows of differing sizes end to end.
enum class Form : std::uint8_t {
  kEven,     // rows of one shape
  kByArray,  // each array has its own
  kOffsets,  // runs of a flat array's rows
  kHeap,     // HDF5's variable-length values
  kSparse,   // runs of values, and of their places
  kListed,   // even, and in the catalog
  kInfo,     // worked out for each sample
};

// What a field has one row for. A home is the file or group that is a part, or under two axes
// holds several.
enum class Grain : std::uint8_t { kRow, kPart, kHome, kStream };

struct Holding {
  Form form = Form::kEven;
  Grain grain = Grain::kRow;
  bool is_windowed = true;
  bool has_part_axis = false;
  std::uint64_t rows = 0;        // its own
  std::uint32_t array_axes = 0;  // of a row's; the rest lie within an element
  AxisSet varying = 0;
  std::optional<std::uint32_t> patch_axis;  // the first of a row's that is cut
  std::vector<std::uint32_t> layers;        // the catalog's fields, if it stacks datasets

  // Packed rows are measured in units: values, or entries of a list.
  std::uint64_t units = 0;
  std::uint64_t most_units = 0;  // in a row
  std::uint64_t unit_bytes = 0;  // of values
  // Each unit of a sparse row has a place too, in another field of the catalog.
  std::uint32_t places_field = 0;
  DType places_dtype = DType::kInt32;

  bool is_packed() const { return form >= Form::kByArray && form <= Form::kSparse; }
  bool is_in_files() const { return form <= Form::kSparse; }
  std::uint64_t place_bytes() const { return form == Form::kSparse ? dtype_size(places_dtype) : 0; }
  std::uint64_t packed_bytes(std::uint64_t count) const {
    return saturating_product(count, unit_bytes + place_bytes());
  }
  std::uint64_t mean_units() const { return divide_up(units, std::max<std::uint64_t>(rows, 1)); }
  void serialize(auto& archive) {
    archive(form, grain, is_windowed, has_part_axis, rows, array_axes, varying, patch_axis, layers,
            units, most_units, unit_bytes, places_field, places_dtype);
  }
};

}  // namespace stoker
