// What the calls that stand in for cuDNN's share. Descriptors are the real library's, which needs
// no GPU for them, and so refuses what it would refuse on one.
#pragma once

#include <cudnn.h>

#include <array>
#include <cstddef>
#include <functional>
#include <span>
#include <string_view>

namespace stand_in {

// A dense tensor or filter of floats, with its channels last.
struct Extents {
  std::size_t samples;  // or filters
  std::size_t channels;
  std::size_t rows;
  std::size_t columns;

  std::size_t size() const { return samples * channels * rows * columns; }
  bool operator==(const Extents&) const = default;
};

Extents extents_of(cudnnTensorDescriptor_t tensor);
Extents extents_of(cudnnFilterDescriptor_t filter);

void insist_on_success(cudnnStatus_t status);
void insist_on_overwriting(const void* alpha, const void* beta);

struct Workspace {
  void* start = nullptr;
  std::size_t bytes = 0;
};

// Queues `work`, which fills `result` and spoils `workspace`. Or refuses, if that is the fault.
cudnnStatus_t submit(cudnnHandle_t handle, std::string_view call, std::span<float> result,
                     Workspace workspace, std::function<void()> work);

}  // namespace stand_in
