// The operations that treat each value alone. Sizes are those of one sample.
#pragma once

#include <optional>
#include <vector>

#include "trainer/model/operation.hpp"

namespace stoker::trainer {

OperationFactory activation_operation(ActivationKind kind, float alpha, std::size_t size);
OperationFactory rectifier_operation(const Rectifier& rule, std::size_t size);

// Inputs: rows of `width` values, and a slope for each column.
OperationFactory prelu_operation(std::size_t rows, std::size_t width);

// There is a scale and an offset for each value.
OperationFactory rescaling_operation(const std::vector<float>& scales,
                                     const std::vector<float>& offsets);

// Input i times factors[i], added up.
OperationFactory weighted_sum_operation(std::size_t size, const std::vector<float>& factors);

struct DropoutSettings {
  double rate;
  std::size_t rows;  // which share one mask
  std::size_t width;
  std::uint64_t number;               // tells apart the dropouts of one model
  std::optional<std::uint64_t> seed;  // its own, in place of the job's
};

OperationFactory dropout_operation(const DropoutSettings& settings);

}  // namespace stoker::trainer
