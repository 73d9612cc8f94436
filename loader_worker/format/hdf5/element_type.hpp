// What HDF5's types mean for a field.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "common/spec/field_spec.hpp"
#include "loader_worker/format/hdf5/handle.hpp"
#include "loader_worker/values/elements.hpp"

namespace stoker {

// Why a field can't be had from a dataset, worded to follow the dataset's name.
class Unreadable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Elements {
  DType dtype = DType::kUInt8;  // holds all the values
  Shape shape;                  // of one element's values
  bool is_complex = false;
  bool is_text = false;
  ElementFormat format;
  std::vector<ValueRun> runs;
  // If the stored bytes won't do, what to ask H5Dread for, as H5Tencode gives it. `format` and
  // `runs` then describe that type; for text, the hash that takes each string's place.
  std::string memory_type;
};

// Throws Unreadable.
Elements choose_elements(hid_t type, const FieldSpec& field);

// Such as "float32", "float32[3]", "records" or "strings".
std::string type_name(hid_t type);
// Of records, those with numbers; a nested one as "outer/inner".
std::vector<std::string> numeric_members(hid_t type);

}  // namespace stoker
