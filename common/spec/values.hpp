// Data that is held in memory: a field's `values`, and attributes.
#pragma once

#include <memory>
#include <string>
#include <vector>
#include "common/spec/dtype.hpp"
#include "common/spec/json_fwd.hpp"

namespace stoker {

class JsonValue;

// An array of numbers or of strings.
struct Values {
  Shape shape;
  DType dtype = DType::kFloat64;
  std::string numbers;  // as bytes
  std::vector<std::string> texts;

  void serialize(auto& archive) { archive(shape, dtype, numbers, texts); }
};

struct GivenValues {
  Values values;                   // the first axis counts rows, or the names
  std::vector<std::string> names;  // of parts or matches, if they were given as a map

  void serialize(auto& archive) { archive(values, names); }
};

std::shared_ptr<GivenValues> parse_values(const JsonValue& value);
Json values_json(const GivenValues& given);

}  // namespace stoker
