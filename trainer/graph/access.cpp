#include "trainer/graph/access.hpp"

#include <algorithm>

namespace stoker::trainer {

Strides dense_strides(const Shape& shape) {
  Strides strides(shape.size());
  std::uint64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    if (shape[axis] > 1) strides[axis] = static_cast<std::int64_t>(stride);
  }
  return strides;
}

bool is_dense(const Access& access, const Shape& shape) {
  return access.strides == dense_strides(shape);
}

std::size_t reach_of(const Access& access, const Shape& shape) {
  std::size_t reach = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    reach += (shape[axis] - 1) * std::max<std::int64_t>(access.strides[axis], 0);
  }
  return reach;
}

Access boxed(Access access, const Box& box, const Shape& shape) {
  for (std::size_t axis = 0; axis < box.size(); ++axis) {
    access.offset += box[axis].start * access.strides[axis];
    access.strides[axis] *= shape[axis] > 1 ? box[axis].step : 0;
  }
  return access;
}

Access permuted(const Access& access, const std::vector<std::size_t>& order) {
  Access result = access;
  for (std::size_t axis = 0; axis < order.size(); ++axis) {
    result.strides[axis] = access.strides[order[axis]];
  }
  return result;
}

// From the last axis on, each new one must lie within a run of old ones that are evenly spaced.
std::optional<Access> reshaped(const Access& access, const Shape& from, const Shape& to) {
  Access result{access.buffer, access.offset, Strides(to.size())};
  std::size_t old = from.size();
  std::uint64_t left = 1;  // of the run
  std::int64_t stride = 0;
  for (std::size_t axis = to.size(); axis-- > 0;) {
    if (to[axis] == 1) continue;
    while (left % to[axis] != 0) {
      if (from[--old] == 1) continue;
      if (left == 1) stride = access.strides[old];
      if (access.strides[old] != stride * static_cast<std::int64_t>(left)) return std::nullopt;
      left *= from[old];
    }
    result.strides[axis] = stride;
    stride *= static_cast<std::int64_t>(to[axis]);
    left /= to[axis];
  }
  return result;
}

std::optional<MatrixProduct::Factor> as_factor(const Access& access, const Shape& shape) {
  const std::uint64_t rows = shape[shape.size() - 2];
  const std::uint64_t columns = shape.back();
  const auto flat = reshaped(access, shape, {element_count(shape) / rows / columns, rows, columns});
  if (!flat || std::ranges::min(flat->strides) < 0) return std::nullopt;
  const auto batch_stride = static_cast<std::size_t>(flat->strides[0]);
  const auto down = static_cast<std::size_t>(flat->strides[1]);
  const auto across = static_cast<std::size_t>(flat->strides[2]);
  if ((across == 1 || columns == 1) && (down >= columns || rows == 1)) {
    return MatrixProduct::Factor{false, std::max(down, columns), batch_stride};
  }
  if ((down == 1 || rows == 1) && across >= rows) {
    return MatrixProduct::Factor{true, across, batch_stride};
  }
  return std::nullopt;
}

}  // namespace stoker::trainer
