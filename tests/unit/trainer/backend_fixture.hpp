#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <random>
#include <string>
#include <vector>

#include "trainer/device/backend.hpp"

namespace stoker::trainer {

using Floats = std::vector<float>;

// The conformance suite: each of its tests runs on each back end. The CUDA instance is skipped
// without a GPU, unless STOKER_REQUIRE_GPU is set.
class Conformance : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;

  Floats random_floats(std::size_t count, float least = -1, float most = 1);

  // Arrays on the device, which last as long as the test.
  float* upload(const Floats& values);
  float* room_for(std::size_t count);  // full of NaN, which shows a result that isn't overwritten
  Floats download(const float* array, std::size_t count);

  void expect_near(const float* array, const Floats& expected, float tolerance = 1e-5F);

  std::unique_ptr<Backend> backend_;

 private:
  std::vector<DeviceArray> arrays_;
  std::mt19937 random_{1};
};

}  // namespace stoker::trainer
