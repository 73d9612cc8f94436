#include "loader_worker/steps/pad.hpp"

#include <cstring>
#include "loader_worker/array/layout.hpp"
#include "loader_worker/values/convert.hpp"
#include "loader_worker/values/strided_copy.hpp"

namespace stoker {

void copy_box(std::byte* target, Extents target_shape, const std::byte* source,
              Extents source_shape, Extents box, std::uint64_t item_bytes, bool streaming) {
  // An element may have as many axes as an array.
  std::array<CopyAxis, 2 * kMostAxes + 3> axes;
  std::uint64_t source_stride = item_bytes;
  std::uint64_t target_stride = item_bytes;
  for (std::size_t axis = box.size(); axis-- > 0;) {
    axes.at(axis) = {box[axis], source_stride, target_stride};
    source_stride *= source_shape[axis];
    target_stride *= target_shape[axis];
  }
  strided_copy(target, source, std::span(axes).first(box.size()), item_bytes, {streaming});
}

Padder::Padder(const FieldPlan& field, bool streaming)
    : repeats_edge_(field.padding.repeats_edge),
      is_zero_(field.padding.fill == 0),
      streaming_(streaming),
      pattern_(streaming ? 16 * kKiB : 256) {
  for (std::size_t at = 0; !is_zero_ && at < pattern_.size(); at += dtype_size(field.dtype))
    promote_values(DType::kFloat64, field.part_dtype(), &pattern_[at],
                   reinterpret_cast<const std::byte*>(&field.padding.fill), 1);
}

void Padder::fill(std::byte* target, std::uint64_t bytes) const {
  if (is_zero_ && (!streaming_ || bytes < kLeastHintedBytes)) {
    std::memset(target, 0, bytes);
    return;
  }
  for (std::uint64_t done = 0; done < bytes; done += pattern_.size())
    copy_bytes(target + done, pattern_.data(), std::min(bytes - done, pattern_.size()),
               {streaming_});
}

void Padder::pad(std::byte* target, Extents shape, Extents box, std::uint64_t item_bytes) const {
  if (box.empty()) return;
  const std::uint64_t stride = count_of(shape.subspan(1)) * item_bytes;
  if (count_of(box) == 0) return fill(target, shape[0] * stride);
  if (!is_one_run(box, shape)) {
    for (std::uint64_t index = 0; index < box[0]; ++index)
      pad(target + index * stride, shape.subspan(1), box.subspan(1), item_bytes);
  }
  if (!repeats_edge_) return fill(target + box[0] * stride, (shape[0] - box[0]) * stride);
  for (std::uint64_t index = box[0]; index < shape[0]; ++index)
    std::memcpy(target + index * stride, target + (box[0] - 1) * stride, stride);
}

}  // namespace stoker
