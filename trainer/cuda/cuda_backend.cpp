#include <fmt/core.h>

#include <cstdlib>

#include "common/error.hpp"
#include "trainer/cuda/cuda_uploader.hpp"
#include "trainer/cuda/cudnn_operations.hpp"
#include "trainer/cuda/cudnn_recurrence.hpp"
#include "trainer/cuda/launch.hpp"
#include "trainer/device/cuda_module.hpp"

namespace stoker::trainer {
namespace {

constexpr int kCudaMajor = CUDART_VERSION / 1000;
// cuDNN takes no longer sequence, and has been seen to refuse batch norms not much larger.
constexpr std::size_t kLargestCudnnExtent = 65535;

void select_device(int device) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    throw Error(fmt::format(
        "NVIDIA's driver is missing, or too old for CUDA {}. Install a current one.", kCudaMajor));
  }
  if (status == cudaErrorNoDevice) {
    throw Error("NVIDIA's driver finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES.");
  }
  check(status, "be found");
  if (device >= count) {
    throw Error(
        fmt::format("there is no GPU number {}. The last is \"cuda:{}\".", device, count - 1));
  }
  check(cudaSetDevice(device), "be selected");
}

// All computing is queued on one stream.
class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int device)
      : device_(device),
        stream_(create_stream()),
        blas_(create<BlasHandle>("start cuBLAS", cublasCreate)),
        cudnn_(stream_.get()),
        partial_sums_(allocate_on_device(kPartialSumCount * sizeof(float))) {
    check(cublasSetStream(blas_.get(), stream_.get()), "give cuBLAS its stream");
    // A GPU that the kernels weren't compiled for fails here, while "auto" can still take the CPU.
    check(launch(AddTo{0, nullptr, nullptr}, stream_.get()), "run Stoker's kernels");
    finish();
  }

  std::string name() const override { return fmt::format("cuda:{}", device_); }

  std::string pci_address() const override {
    std::array<char, 32> address{};
    check(cudaDeviceGetPCIBusId(address.data(), address.size(), device_),
          "name its place on the bus");
    return address.data();
  }

  std::string description() const override {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, device_), "describe itself");
    int cudnn_minor = 0;  // of the library that was loaded, which may not be the headers'
    check(cudnnGetProperty(MINOR_VERSION, &cudnn_minor), "name its cuDNN");
    return fmt::format("{}, CUDA {}, cuDNN {}.{}", properties.name, kCudaMajor, CUDNN_MAJOR,
                       cudnn_minor);
  }

  bool computes_on_host() const override { return false; }
  bool is_repeatable() const override { return cudnn_.is_repeatable(); }

  DeviceArray allocate(std::size_t floats) override {
    const std::size_t bytes = saturating_product(std::max<std::size_t>(floats, 1), sizeof(float));
    DeviceMemory memory = allocate_on_device(bytes);
    check(cudaMemsetAsync(memory.get(), 0, bytes, stream_.get()), "clear memory");
    return {static_cast<float*>(memory.release()),
            [](float* array) { DeviceMemory::deleter_type()(array); }};
  }

  void write(std::span<const float> values, float* destination) override {
    check(cudaMemcpyAsync(destination, values.data(), values.size_bytes(), cudaMemcpyHostToDevice,
                          stream_.get()),
          "receive an array");
    finish();
  }

  void read(const float* source, std::span<float> values) override {
    check(cudaMemcpyAsync(values.data(), source, values.size_bytes(), cudaMemcpyDeviceToHost,
                          stream_.get()),
          "send an array");
    finish();
  }

  std::unique_ptr<Uploader> uploader(std::span<std::byte> ring,
                                     std::span<const std::size_t> field_bytes) override {
    return make_cuda_uploader(stream_.get(), ring, field_bytes);
  }

  void run(const Kernel& kernel) override {
    check(launch(kernel, stream_.get()), "start a kernel");
  }

  void sum(const SumKernel& kernel, float* total) override {
    check(launch_sum(kernel, static_cast<float*>(partial_sums_.get()), total, stream_.get()),
          "start a kernel");
  }

  void sum_columns(const ColumnKernel& kernel, float* firsts, float* seconds) override {
    check(launch_column_sums(kernel, floats_of(partial_sums_), firsts, seconds, stream_.get()),
          "start a kernel");
  }

  // cuBLAS reads matrices in column order, that is transposed, and C' = B' A'.
  void multiply(const MatrixProduct& product, const float* a, const float* b, float* c) override {
    const int rows = as_int(product.rows);
    const int columns = as_int(product.columns);
    const int depth = as_int(product.depth);
    const float one = 1;
    const float kept = product.accumulate ? 1 : 0;
    check(cublasSgemm(blas_.get(), product.b_transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
                      product.a_transposed ? CUBLAS_OP_T : CUBLAS_OP_N, columns, rows, depth, &one,
                      b, product.b_transposed ? depth : columns, a,
                      product.a_transposed ? rows : depth, &kept, c, columns),
          "multiply two matrices");
  }

  void copy_rows(const RowCopy& copy, const float* source, float* destination) override {
    check(cudaMemcpy2DAsync(destination, copy.destination_stride * sizeof(float), source,
                            copy.source_stride * sizeof(float), copy.width * sizeof(float),
                            copy.rows, cudaMemcpyDeviceToDevice, stream_.get()),
          "copy rows");
  }

  std::unique_ptr<Convolution> convolution(const ConvolutionShape& shape) override {
    return make_cudnn_convolution(cudnn_, shape);
  }

  // cuDNN divides by one less than the number of rows.
  std::unique_ptr<Normalization> normalization(const NormalizationShape& shape) override {
    if (shape.rows() == 1 || shape.samples > kLargestCudnnExtent) return nullptr;
    return make_cudnn_normalization(cudnn_, shape);
  }

  std::unique_ptr<Recurrence> recurrence(const RecurrenceShape& shape) override {
    if (shape.activation != CellActivation::kTanh) return nullptr;  // cuDNN's cells have no other
    if (shape.steps > kLargestCudnnExtent) return nullptr;
    return make_cudnn_recurrence(cudnn_, shape);
  }

 private:
  void finish() { check(cudaStreamSynchronize(stream_.get()), "finish its work"); }

  int device_;
  CudaStream stream_;
  BlasHandle blas_;
  CudnnContext cudnn_;
  DeviceMemory partial_sums_;
};

}  // namespace
}  // namespace stoker::trainer

const char* stoker_cuda_version() {
  return STOKER_VERSION;
}

stoker::trainer::Backend* stoker_cuda_open(int device) {
  // cuDNN's RNN calls use cuBLAS on several streams, and repeat only if its buffers have one size.
  setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 0);
  stoker::trainer::select_device(device);
  return new stoker::trainer::CudaBackend(device);
}
