#include "tests/unit/trainer/backend_fixture.hpp"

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

std::size_t Conformance::cases(std::size_t on_cpu) const {
  const char* factor = std::getenv("STOKER_SWEEP");
  return (backend_->computes_on_host() ? on_cpu : (on_cpu + 9) / 10) *
         (factor != nullptr ? std::stoul(factor) : 1);
}

Doubles Conformance::result_of(Computation& computation, Tensor tensor) {
  const std::size_t array = computation.output(tensor);
  return computation.run_on(*backend_)[array];
}

void Conformance::expect_as_reference(const Computation& computation, Tolerance tolerance) {
  EXPECT_EQ(computation.difference_on(*backend_, tolerance), "");
}

void Conformance::expect_gradients(Computation& computation, Tensor y,
                                   const std::vector<Tensor>& leaves, Tolerance tolerance) {
  EXPECT_EQ(computation.gradient_difference_on(*backend_, y, leaves, tolerance), "");
}

float* Conformance::upload(const Doubles& values) {
  const std::vector<float> floats(values.begin(), values.end());
  void* array = arrays_.emplace_back(backend_->allocate(floats.size() * sizeof(float))).get();
  backend_->write(as_bytes(std::span(floats)), array);
  return static_cast<float*>(array);
}

Doubles Conformance::download(const float* array, std::size_t count) {
  std::vector<float> floats(count);
  backend_->read(array, as_writable_bytes(std::span(floats)));
  return {floats.begin(), floats.end()};
}

void expect_near(const Doubles& actual, const Doubles& expected, Tolerance tolerance) {
  EXPECT_EQ(first_difference(actual, expected, tolerance), "");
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
