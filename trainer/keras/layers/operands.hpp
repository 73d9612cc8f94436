// One call of one of keras.ops, as its formula sees it.
#pragma once

#include "trainer/keras/layer.hpp"
#include "trainer/ops/views.hpp"

namespace stoker::trainer {

bool is_whole(DType dtype);

struct Operands {
  const LayerCall& call;
  JsonValue config;
  std::vector<Value> values;  // of the parameters whose names start with x

  Tensor x(std::size_t number = 0) const;
  std::vector<Tensor> all() const;
  // Of another parameter, which must be given.
  Value named(std::string_view parameter) const;

  // The rest read the config. An axis may be the batch's, and counts from the end if it is
  // negative.
  double number(std::string_view key, double fallback) const;
  bool flag(std::string_view key, bool fallback = false) const;
  std::vector<std::int64_t> integers(std::string_view key) const;  // one, or a list
  std::int64_t integer(std::string_view key,
                       std::optional<std::int64_t> fallback = std::nullopt) const;
  std::size_t axis(std::int64_t keras_axis, std::size_t rank) const;
  std::size_t axis(std::optional<std::int64_t> fallback) const;  // its "axis", of x()
  // All of them for null, and where there is no `fallback`.
  Axes axes(std::string_view key = "axis",
            std::optional<std::int64_t> fallback = std::nullopt) const;
  // Its "dtype", which may also be bfloat16: that is float32 to a Value.
  DType dtype(DType fallback) const;

  // For the result of a reduction along axes(key).
  Tensor as_kept(Tensor reduced, std::string_view key = "axis") const;
};

// The formulas that move values, and take more than a line.
Tensor get_item(const Operands& op);
Tensor reshape_operand(const Operands& op);
Tensor expand_operand(const Operands& op);
Tensor squeeze_operand(const Operands& op);
Tensor transpose_operand(const Operands& op);
Tensor move_axes(const Operands& op);
Tensor depth_to_space(const Operands& op);
Tensor running_sum(const Operands& op);
Tensor pad_operand(const Operands& op);
Tensor tile_operand(const Operands& op);
Tensor repeat_operand(const Operands& op);
Tensor roll_operand(const Operands& op);
Tensor take_operand(const Operands& op);
std::vector<Tensor> split_operand(const Operands& op);

}  // namespace stoker::trainer
