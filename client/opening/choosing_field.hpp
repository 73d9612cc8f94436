#pragma once

#include <cstdint>
#include <cstring>
#include <string>

#include "client/running/batch.hpp"
#include "common/plan/field_plan.hpp"

namespace stoker {

// A field that helps to choose the samples. It has one value a row, of at most 8 bytes.
struct ChoosingField {
  FieldPlan plan;
  std::string dataset;
};

inline std::uint64_t bits_of(const Batch& batch, std::size_t field, std::size_t sample) {
  const std::size_t bytes = batch.fields[field].size() / batch.size();
  std::uint64_t bits = 0;
  std::memcpy(&bits, batch.fields[field].data() + sample * bytes, bytes);
  return bits;
}

}  // namespace stoker
