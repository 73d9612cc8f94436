#include "tests/unit/trainer/backend_fixture.hpp"

#include <cmath>
#include <cstdlib>

#include "common/error.hpp"
#include "trainer/cpu/cpu_backend.hpp"
#include "trainer/device/cuda_module.hpp"

namespace stoker::trainer {

void Conformance::SetUp() {
  if (GetParam() == "cpu") {
    backend_ = open_cpu_backend();
    return;
  }
  const bool required = std::getenv("STOKER_REQUIRE_GPU") != nullptr;
  if (!required && !has_cuda_driver()) GTEST_SKIP() << "no NVIDIA driver";
  try {
    backend_ = open_cuda_backend(0);
  } catch (const Error& error) {
    if (required) throw;
    GTEST_SKIP() << error.what();
  }
}

Floats Conformance::random_floats(std::size_t count, float least, float most) {
  Floats values(count);
  for (float& value : values) value = std::uniform_real_distribution(least, most)(random_);
  return values;
}

float* Conformance::upload(const Floats& values) {
  float* array = arrays_.emplace_back(backend_->allocate(values.size())).get();
  backend_->write(values, array);
  return array;
}

float* Conformance::room_for(std::size_t count) {
  return upload(Floats(count, NAN));
}

Floats Conformance::download(const float* array, std::size_t count) {
  Floats values(count);
  backend_->read(array, values);
  return values;
}

void Conformance::expect_near(const float* array, const Floats& expected, float tolerance) {
  const Floats actual = download(array, expected.size());
  for (std::size_t i = 0; i < expected.size(); ++i) {
    ASSERT_NEAR(actual[i], expected[i], tolerance * (1 + std::abs(expected[i]))) << "at " << i;
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, Conformance, testing::Values("cpu", "cuda"),
                         [](const auto& instance) { return instance.param; });

// Without a GPU this still loads the module, with every symbol resolved, and calls into it.
TEST(CudaModule, SaysWhatIsMissing) {
#ifdef STOKER_HAS_CUDA_MODULE
  const std::string expected = has_cuda_driver() ? "GPU" : "NVIDIA's driver is missing";
#else
  const std::string expected = "this build has no CUDA back end";
#endif
  try {
    open_cuda_backend(1 << 20);
    FAIL() << "it opened";
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find(expected), std::string::npos) << error.what();
  }
}

}  // namespace stoker::trainer
