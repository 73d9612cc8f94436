// An option that names one axis or several.
#pragma once

#include <span>

#include "trainer/keras/layer.hpp"
#include "trainer/ops/views.hpp"

namespace stoker::trainer {

// As Keras counts them: from the end if they are negative.
using KerasAxes = std::vector<double>;

KerasAxes parse_axes(const JsonValue& value);
// Its "axis", which is the last unless told.
KerasAxes parse_axes(KerasOptions& options);

// In rising order. Refuses the batch's axis, and one that is named twice.
Axes axes_of(Tensor x, const KerasAxes& named);
Axes axes_other_than(Tensor x, const Axes& axes);

// The extents of `x` along them: alone, and with a 1 for each other axis.
Shape extents_along(Tensor x, const Axes& axes);
Shape spread_along(Tensor x, const Axes& axes);

// The entries along `axis` that `ids` name. Their axes take its place.
Tensor take_along(Tensor x, std::size_t axis, Tensor ids);
// With a new `axis` of `classes`, which are at most 2^24.
Tensor one_hot_along(Tensor ids, std::size_t axis, std::uint64_t classes);

}  // namespace stoker::trainer
