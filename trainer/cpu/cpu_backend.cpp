#include "trainer/cpu/cpu_backend.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "common/error.hpp"
#include "common/text.hpp"
#include "trainer/cpu/dnnl_operations.hpp"
#include "trainer/cpu/kernel_loops.hpp"

namespace stoker::trainer {
namespace {

constexpr std::size_t kCacheLineBytes = 64;
constexpr std::size_t kHugePageBytes = 2 << 20;
constexpr std::size_t kLeastParallelFloats = 32768;

// The CPU reads a batch where it lies.
class InPlaceUploader final : public Uploader {
 public:
  void upload(std::span<const std::span<const std::byte>> fields) override {
    addresses_.clear();
    for (const auto& field : fields) addresses_.push_back(field.data());
  }

  std::vector<const void*> receive() override { return addresses_; }

 private:
  std::vector<const void*> addresses_;
};

class CpuBackend final : public Backend {
 public:
  std::string name() const override { return "cpu"; }
  std::string description() const override { return dnnl_version_text(); }
  bool computes_on_host() const override { return true; }

  DeviceArray allocate(std::size_t floats) override {
    const std::size_t bytes = saturating_product(std::max<std::size_t>(floats, 1), sizeof(float));
    const bool huge = bytes >= kHugePageBytes;
    void* memory = nullptr;
    if (posix_memalign(&memory, huge ? kHugePageBytes : kCacheLineBytes, bytes) != 0) {
      throw Error(
          fmt::format(R"(no memory for an array of {}. Lower "batch_size", or shrink the model.)",
                      format_bytes(bytes)));
    }
    if (huge) madvise(memory, bytes, MADV_HUGEPAGE);  // a hint, which may be refused
    std::memset(memory, 0, bytes);
    return {static_cast<float*>(memory), [](float* array) { std::free(array); }};
  }

  void write(std::span<const float> values, float* destination) override {
    std::ranges::copy(values, destination);
  }

  void read(const float* source, std::span<float> values) override {
    std::copy_n(source, values.size(), values.begin());
  }

  std::unique_ptr<Uploader> uploader(std::span<std::byte> /*ring*/,
                                     std::span<const std::size_t> /*field_bytes*/) override {
    return std::make_unique<InPlaceUploader>();
  }

  void run(const Kernel& kernel) override { run_on_cpu(kernel); }
  void sum(const SumKernel& kernel, float* total) override { *total = sum_on_cpu(kernel); }

  void sum_columns(const ColumnKernel& kernel, float* firsts, float* seconds) override {
    sum_columns_on_cpu(kernel, firsts, seconds);
  }

  void multiply(const MatrixProduct& product, const float* a, const float* b, float* c) override {
    multiply_with_dnnl(product, a, b, c);
  }

  void copy_rows(const RowCopy& copy, const float* source, float* destination) override {
#pragma omp parallel for schedule(static) if (copy.rows * copy.width >= kLeastParallelFloats)
    for (std::size_t row = 0; row < copy.rows; ++row) {
      std::copy_n(source + row * copy.source_stride, copy.width,
                  destination + row * copy.destination_stride);
    }
  }

  std::unique_ptr<Convolution> convolution(const ConvolutionShape& shape) override {
    return make_dnnl_convolution(shape);
  }

  std::unique_ptr<Pooling> pooling(const PoolingShape& shape) override {
    return make_dnnl_pooling(shape);
  }
};

}  // namespace

std::unique_ptr<Backend> open_cpu_backend() {
  return std::make_unique<CpuBackend>();
}

}  // namespace stoker::trainer
