#include "trainer/keras/layers/masks.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/text.hpp"
#include "trainer/ops/ranks.hpp"
#include "trainer/ops/reduce.hpp"
#include "trainer/ops/softmax.hpp"

namespace stoker::trainer {
namespace {

bool has_mask(const Value& value) {
  return value.mask.has_value();
}

}  // namespace

Tensor mask_of(const Value& value) {
  return value.dtype == DType::kBool ? ops::as_float32(value.tensor)
                                     : ops::as_float32(ops::not_equal(value.tensor, 0));
}

void require_mask_fits(const LayerCall& call, Tensor mask, const Shape& shape) {
  const auto spreads = [](std::uint64_t own, std::uint64_t other) {
    return own == 1 || own == other;
  };
  if (mask.rank() <= shape.size() &&
      std::equal(mask.shape().rbegin(), mask.shape().rend(), shape.rbegin(), spreads)) {
    return;
  }
  call.refuse(
      fmt::format("gets a mask of {} where it needs {}, the batch's axis first. Give it "
                  "another mask, or none.",
                  format_shape(mask.shape()), format_shape(shape)));
}

std::optional<Tensor> mask_by_step(const LayerCall& call, const Value& value) {
  if (!value.mask) return std::nullopt;
  Shape steps = value.tensor.shape();
  steps.pop_back();
  require_mask_fits(call, *value.mask, steps);
  return ops::expand_dims(ops::broadcast(*value.mask, steps), steps.size());
}

std::optional<Tensor> either_mask(const LayerCall& call) {
  if (!std::ranges::all_of(call.values, has_mask)) return std::nullopt;
  Tensor mask = *call.values.front().mask;
  for (const Value& in : std::span(call.values).subspan(1)) mask = ops::maximum(mask, *in.mask);
  return mask;
}

std::optional<Tensor> joined_mask(const LayerCall& call, std::size_t axis) {
  if (std::ranges::none_of(call.values, has_mask)) return std::nullopt;
  std::vector<Tensor> masks;
  for (const Value& in : call.values) {
    Shape steps = in.tensor.shape();
    steps.back() = 1;
    masks.push_back(in.mask ? *mask_by_step(call, in) : ops::fill(call.graph(), steps, 1));
  }
  const Axes last{masks.front().rank() - 1};
  return ops::squeeze(ops::max(ops::concatenate(masks, axis), last), last);
}

std::optional<Tensor> merge_unmasked(const LayerCall& call, Function join,
                                     const std::vector<Tensor>& inputs) {
  if (std::ranges::none_of(call.values, has_mask)) return std::nullopt;
  std::optional<Tensor> merged;
  std::optional<Tensor> counts;  // where `merged` does
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (call.values[i].mask && call.values[i].tensor.rank() != inputs[i].rank()) {
      call.refuse("would broadcast an input with a mask to more axes. Reshape that first.");
    }
    const std::optional<Tensor> mask = mask_by_step(call, call.values[i]);
    Tensor x = inputs[i];
    if (join == Function::kMultiply) {
      if (mask) x = ops::where(*mask, x, 1);
    } else if (merged) {
      if (mask) x = ops::where(*mask, x, *merged);
      if (counts) merged = ops::where(*counts, *merged, x);
    }
    if (!merged || !mask) {
      counts = mask;
    } else if (counts) {
      counts = ops::maximum(*counts, *mask);
    }
    merged = merged ? ops::apply(join, {*merged, x}) : x;
  }
  return join == Function::kMultiply && counts ? ops::where(*counts, *merged, 0) : merged;
}

Tensor masked_softmax(const LayerCall& call, Tensor x, Tensor mask, const Axes& axes) {
  require_mask_fits(call, mask, x.shape());
  return ops::where(mask, ops::softmax(ops::where(mask, x, kMaskedScore), axes), 0);
}

ops::Normalized normalize_unmasked(Tensor x, Tensor mask, const Axes& axes, double epsilon,
                                   const Term& scale, const Term& offset) {
  const Tensor count = ops::batch_sum(ops::broadcast(mask, x.shape()), axes) + 1e-7;
  const Tensor mean = ops::batch_sum(ops::where(mask, x, 0), axes) / count;
  const Tensor variance = ops::batch_sum(ops::square(ops::where(mask, x - mean, 0)), axes) / count;
  return {ops::multiply_add(x - mean, scale / ops::sqrt(variance + epsilon), offset), mean,
          variance};
}

}  // namespace stoker::trainer
