#include <fmt/format.h>

#include <cstdlib>

#include "common/error.hpp"
#include "trainer/cuda/cuda_graph.hpp"
#include "trainer/cuda/cuda_mailbox.hpp"
#include "trainer/cuda/cuda_uploader.hpp"
#include "trainer/cuda/interpreted_task.hpp"
#include "trainer/cuda/library_tasks.hpp"
#include "trainer/cuda/nccl_collectives.hpp"
#include "trainer/device/cuda_module.hpp"
#include "trainer/device/modules.hpp"
#include "trainer/device/widened_task.hpp"

namespace stoker::trainer {
namespace {

constexpr int kCudaMajor = CUDART_VERSION / 1000;

int count_devices() {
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
  return count;
}

void select_device(int device) {
  if (const int count = count_devices(); device >= count) {
    throw Error(
        fmt::format("there is no GPU number {}. The last is \"cuda:{}\".", device, count - 1));
  }
  check(cudaSetDevice(device), "be selected");
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int device) : device_(device), context_(device) {
    // A GPU that the kernels weren't compiled for fails here, while "auto" can still take the CPU.
    const DeviceMemory state = allocate_on_device(sizeof(float));
    check(launch_places(ClearStates{1, 1, {}, static_cast<float*>(state.get())}, context_.stream()),
          "run Stoker's kernels");
    context_.finish();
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
  bool is_repeatable() const override { return context_.is_repeatable; }
  bool has_bfloat16() const override { return context_.is_ampere_or_later(); }

  void allow_tf32(bool is_allowed) override {
    context_.uses_tf32 = is_allowed && context_.is_ampere_or_later();
  }

  DeviceArray allocate(std::size_t bytes) override {
    bytes = std::max<std::size_t>(bytes, 1);
    DeviceMemory memory = allocate_on_device(bytes);
    context_.clear(memory.get(), bytes);
    return {static_cast<std::byte*>(memory.release()),
            [](std::byte* array) { DeviceMemory::deleter_type()(array); }};
  }

  void write(std::span<const std::byte> bytes, void* destination) override {
    check(cudaMemcpyAsync(destination, bytes.data(), bytes.size(), cudaMemcpyHostToDevice,
                          context_.stream()),
          "receive an array");
    context_.finish();
  }

  void read(const void* source, std::span<std::byte> bytes) override {
    check(cudaMemcpyAsync(bytes.data(), source, bytes.size(), cudaMemcpyDeviceToHost,
                          context_.stream()),
          "send an array");
    context_.finish();
  }

  std::unique_ptr<Uploader> uploader(std::span<std::byte> ring,
                                     std::span<const std::size_t> field_bytes) override {
    return make_cuda_uploader(context_.stream(), ring, field_bytes);
  }

  std::unique_ptr<Mailbox> mailbox() override { return make_cuda_mailbox(context_.stream()); }

  std::unique_ptr<Collectives> connect(const Introduction& ranks) override {
    return connect_by_nccl(context_.stream(), ranks);
  }

  void require_collectives() override { require_nccl(); }

  std::unique_ptr<Task> prepare(const Step& step) override {
    return std::visit([&](const auto& work) { return task_for(work, step); }, step.work);
  }

  void run(const CellKernel& kernel) override {
    std::visit([&](const auto& chosen) { context_.run(chosen); }, kernel);
  }

  void multiply(const MatrixProduct& product, const float* a, const float* b, float* c) override {
    multiply_on_gpu(context_, product, a, b, c);
  }

  std::unique_ptr<Recording> record(const std::function<void()>& calls) override {
    return capture_graph(context_.stream(), calls);
  }

 private:
  template <typename Kind>
  std::unique_ptr<Task> task_for(const Kind& work, const Step& step) {
    if constexpr (std::is_same_v<Kind, MapKernel>) {
      return make_interpreted_task(context_.stream(), work);
    } else if constexpr (std::is_same_v<Kind, Pooling>) {
      return make_cuda_task(context_, work, step.arrays.front().element);
    } else if constexpr (std::is_same_v<Kind, Gather> || std::is_same_v<Kind, Recurrence>) {
      return make_cuda_task(context_, work);
    } else {
      return product_task(work, step);
    }
  }

  // What the GPU or cuDNN can't do in bfloat16 is done in float32, and rounded alike.
  template <typename Kind>
  std::unique_ptr<Task> product_task(const Kind& work, const Step& step) {
    if (step.arrays.front().element == Element::kFloat32)
      return make_cuda_task(context_, work, Element::kFloat32);
    try {
      if (has_bfloat16()) return make_cuda_task(context_, work, Element::kBfloat16);
    } catch (const Error&) {
      forget_last_error();
    }
    return widen_task(*this, step, make_cuda_task(context_, work, Element::kFloat32));
  }

  int device_;
  CudaContext context_;
};

}  // namespace
}  // namespace stoker::trainer

const char* stoker_module_version() {
  return STOKER_VERSION;
}

int stoker_cuda_count() {
  return stoker::trainer::count_devices();
}

stoker::trainer::Backend* stoker_cuda_open(int device) {
  // cuDNN's RNN calls use cuBLAS on several streams, and repeat only if its buffers have one size.
  setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 0);
  stoker::trainer::select_device(device);
  return new stoker::trainer::CudaBackend(device);
}
