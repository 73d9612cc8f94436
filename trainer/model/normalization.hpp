#pragma once

#include "trainer/model/operation.hpp"

namespace stoker::trainer {

struct NormalizationSettings {
  NormalizationShape shape;  // but for its `samples`
  double momentum;
  bool has_scales;
  bool has_offsets;
  bool frozen;  // uses the moving statistics in training too
};

// Inputs: the data, then the scales and the offsets if it has them. It updates the moving means and
// the moving variances.
OperationFactory normalization_operation(const NormalizationSettings& settings);

// The back end's own, or else one composed of its kernels.
std::unique_ptr<Normalization> make_normalization(Backend& backend,
                                                  const NormalizationShape& shape);

}  // namespace stoker::trainer
