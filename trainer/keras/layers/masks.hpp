// What layers do with masks. A mask is 1 where a step counts and 0 where it is padding.
#pragma once

#include <optional>

#include "trainer/keras/layer.hpp"
#include "trainer/ops/normalize.hpp"

namespace stoker::trainer {

// 1 wherever it isn't 0.
Tensor mask_of(const Value& value);

// The mask of `value` with its shape, but for a last axis of 1. Refuses one of another shape.
std::optional<Tensor> mask_by_step(const LayerCall& call, const Value& value);

// None unless each input has one.
std::optional<Tensor> either_mask(const LayerCall& call);
// Of the inputs, joined along `axis`.
std::optional<Tensor> joined_mask(const LayerCall& call, std::size_t axis);

// Multiply, Maximum and Minimum leave out an input where it is masked. `inputs` are the call's, and
// broadcast. Nothing if none has a mask.
std::optional<Tensor> merge_unmasked(const LayerCall& call, Function join,
                                     const std::vector<Tensor>& inputs);

// Far below any score, and the same number in bfloat16.
inline constexpr double kMaskedScore = -0x1p30;

// Zero where the mask is, which broadcasts from the last axis.
Tensor masked_softmax(const LayerCall& call, Tensor x, Tensor mask, const Axes& axes);
void require_mask_fits(const LayerCall& call, Tensor mask, const Shape& shape);

// As ops::normalize, by the moments of the steps that count.
ops::Normalized normalize_unmasked(Tensor x, Tensor mask, const Axes& axes, double epsilon,
                                   const Term& scale, const Term& offset);

}  // namespace stoker::trainer
