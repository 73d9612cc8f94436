// Where a tensor's values lie, and what a view makes of that.
#pragma once

#include <optional>

#include "trainer/graph/plan.hpp"

namespace stoker::trainer {

using Strides = std::vector<std::int64_t>;

// In values.
struct Access {
  std::size_t buffer = 0;
  std::int64_t offset = 0;
  Strides strides;

  bool operator==(const Access&) const = default;
};

// An axis of one value has a stride of 0.
Strides dense_strides(const Shape& shape);
bool is_dense(const Access& access, const Shape& shape);
// From the first value to the last that lies after it.
std::size_t reach_of(const Access& access, const Shape& shape);

Access boxed(Access access, const Box& box, const Shape& shape);
Access permuted(const Access& access, const std::vector<std::size_t>& order);
// Empty if it takes a copy.
std::optional<Access> reshaped(const Access& access, const Shape& from, const Shape& to);
std::optional<MatrixProduct::Factor> as_factor(const Access& access, const Shape& shape);

}  // namespace stoker::trainer
