#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>

#include "tests/unit/trainer/reference/computation.hpp"

namespace stoker::trainer {

// The conformance suite: each of its tests runs on each back end. The CUDA instance is skipped
// without a GPU, unless STOKER_REQUIRE_GPU is set.
class Conformance : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;

  // How many random cases to try: a tenth on a GPU, whose stand-in is slow. STOKER_SWEEP is a
  // factor for a longer search.
  std::size_t cases(std::size_t on_cpu) const;

  // Stores the tensor, and runs the computation.
  Doubles result_of(Computation& computation, Tensor tensor);
  void expect_as_reference(const Computation& computation, Tolerance tolerance = {});
  void expect_gradients(Computation& computation, Tensor y, const std::vector<Tensor>& leaves,
                        Tolerance tolerance = {1e-4});

  // An array on the device, which lasts as long as the test.
  float* upload(const Doubles& values);
  Doubles download(const float* array, std::size_t count);

  std::unique_ptr<Backend> backend_;

 private:
  std::vector<DeviceArray> arrays_;
};

void expect_near(const Doubles& actual, const Doubles& expected, Tolerance tolerance = {});

}  // namespace stoker::trainer
