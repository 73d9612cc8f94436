// cuDNN's batch normalisation.
#include <cmath>

#include "tests/stand_in/dnn.hpp"
#include "tests/stand_in/memory.hpp"
#include "tests/stand_in/settings.hpp"

namespace stand_in {
namespace {

Extents checked_extents(cudnnBatchNormMode_t mode, cudnnTensorDescriptor_t input,
                        cudnnTensorDescriptor_t other, cudnnTensorDescriptor_t channels) {
  const Extents extents = extents_of(input);
  insist(mode == CUDNN_BATCHNORM_SPATIAL && extents_of(other) == extents &&
             extents_of(channels) == Extents{1, extents.channels, 1, 1},
         "a normalisation is by channels, and keeps its input's shape");
  insist(extents.size() > extents.channels, "a normalisation has more than one row");
  return extents;
}

template <typename Term>
double mean_of_channel(const Extents& extents, std::size_t channel, Term term) {
  double total = 0;
  for (std::size_t i = channel; i < extents.size(); i += extents.channels) total += term(i);
  return total * static_cast<double>(extents.channels) / static_cast<double>(extents.size());
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;

cudnnStatus_t cudnnBatchNormalizationForwardTraining(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, const void* alpha, const void* beta,
    cudnnTensorDescriptor_t xDesc, const void* x, cudnnTensorDescriptor_t yDesc, void* y,
    cudnnTensorDescriptor_t bnScaleBiasMeanVarDesc, const void* bnScale, const void* bnBias,
    double /*exponentialAverageFactor*/, void* resultRunningMean, void* resultRunningVariance,
    double epsilon, void* resultSaveMean, void* resultSaveInvVariance) {
  insist_on_overwriting(alpha, beta);
  insist(resultRunningMean == nullptr && resultRunningVariance == nullptr,
         "cuDNN keeps no moving statistics");
  const Extents extents = checked_extents(mode, xDesc, yDesc, bnScaleBiasMeanVarDesc);
  const std::span input = floats_at(x, extents.size());
  const std::span output = floats_at(y, extents.size());
  const std::span scales = floats_at(bnScale, extents.channels);
  const std::span offsets = floats_at(bnBias, extents.channels);
  const std::span means = floats_at(resultSaveMean, extents.channels);
  const std::span inverse_deviations = floats_at(resultSaveInvVariance, extents.channels);
  return submit(handle, __func__, output, {}, [=] {
    for (std::size_t c = 0; c < extents.channels; ++c) {
      const double mean = mean_of_channel(extents, c, [&](auto i) { return input[i]; });
      const double variance =
          mean_of_channel(extents, c, [&](auto i) { return std::pow(input[i] - mean, 2); });
      means[c] = static_cast<float>(mean);
      inverse_deviations[c] = static_cast<float>(1 / std::sqrt(variance + epsilon));
      for (std::size_t i = c; i < input.size(); i += extents.channels) {
        output[i] = (input[i] - means[c]) * inverse_deviations[c] * scales[c] + offsets[c];
      }
    }
  });
}

cudnnStatus_t cudnnBatchNormalizationBackward(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, const void* alphaDataDiff,
    const void* betaDataDiff, const void* alphaParamDiff, const void* betaParamDiff,
    cudnnTensorDescriptor_t xDesc, const void* x, cudnnTensorDescriptor_t dyDesc, const void* dy,
    cudnnTensorDescriptor_t dxDesc, void* dx, cudnnTensorDescriptor_t dBnScaleBiasDesc,
    const void* bnScale, void* dBnScaleResult, void* dBnBiasResult, double /*epsilon*/,
    const void* savedMean, const void* savedInvVariance) {
  insist_on_overwriting(alphaDataDiff, betaDataDiff);
  insist_on_overwriting(alphaParamDiff, betaParamDiff);
  checked_extents(mode, xDesc, dxDesc, dBnScaleBiasDesc);
  const Extents extents = checked_extents(mode, xDesc, dyDesc, dBnScaleBiasDesc);
  const std::span input = floats_at(x, extents.size());
  const std::span slopes = floats_at(dy, extents.size());
  const std::span result = floats_at(dx, extents.size());
  const std::span scales = floats_at(bnScale, extents.channels);
  const std::span scale_slopes = floats_at(dBnScaleResult, extents.channels);
  const std::span offset_slopes = floats_at(dBnBiasResult, extents.channels);
  const std::span means = floats_at(savedMean, extents.channels);
  const std::span inverse_deviations = floats_at(savedInvVariance, extents.channels);
  return submit(handle, __func__, scale_slopes, {}, [=] {
    const auto rows = static_cast<double>(extents.samples * extents.rows * extents.columns);
    for (std::size_t c = 0; c < extents.channels; ++c) {
      const auto normal = [&](auto i) { return (input[i] - means[c]) * inverse_deviations[c]; };
      const double plain = mean_of_channel(extents, c, [&](auto i) { return slopes[i]; });
      const double weighted =
          mean_of_channel(extents, c, [&](auto i) { return slopes[i] * normal(i); });
      offset_slopes[c] = static_cast<float>(plain * rows);
      scale_slopes[c] = static_cast<float>(weighted * rows);
      for (std::size_t i = c; i < input.size(); i += extents.channels) {
        result[i] = static_cast<float>((slopes[i] - plain - normal(i) * weighted) * scales[c] *
                                       inverse_deviations[c]);
      }
    }
  });
}
