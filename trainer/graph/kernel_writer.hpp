// Writes the instructions of one fused kernel.
#pragma once

#include <functional>
#include <vector>

#include "trainer/graph/access.hpp"
#include "trainer/graph/fusion.hpp"

namespace stoker::trainer {

// A tensor that a kernel computes, and what it does with it.
struct Product {
  TensorId tensor;
  bool defines = false;        // it is worked out here, and other kernels read it
  std::optional<Access> into;  // empty if only this kernel reads it
  Fold fold = Fold::kNone;
};

// `access_of` is asked for each tensor that is neither inlined nor defined here.
Step write_kernel(const Graph& graph, const Fusion& fusion, const std::vector<Buffer>& buffers,
                  const std::vector<Product>& products,
                  const std::function<Access(TensorId)>& access_of);

}  // namespace stoker::trainer
