#include "trainer/cpu/cpu_backend.hpp"

#include <fmt/format.h>
#include <omp.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>

#include "common/error.hpp"
#include "common/text.hpp"
#include "trainer/cpu/dnnl_calls.hpp"
#include "trainer/cpu/gather_task.hpp"
#include "trainer/cpu/library_tasks.hpp"
#include "trainer/cpu/map_task.hpp"
#include "trainer/cpu/pooling_task.hpp"
#include "trainer/cpu/vector_loops.hpp"
#include "trainer/device/widened_task.hpp"

namespace stoker::trainer {
namespace {

constexpr std::size_t kCacheLineBytes = 64;
constexpr std::size_t kHugePageBytes = 2 << 20;
constexpr std::size_t kCellBlockValues = 4096;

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

class HostMailbox final : public Mailbox {
 public:
  void send(std::span<const std::byte> message, void* destination) override {
    std::ranges::copy(message, static_cast<std::byte*>(destination));
  }

  void ask_for(const void* source, std::size_t bytes) override {
    const auto* first = static_cast<const std::byte*>(source);
    answers_.emplace_back(first, first + bytes);
  }

  std::span<const std::byte> collect() override {
    collected_ = std::move(answers_.front());
    answers_.pop_front();
    return collected_;
  }

 private:
  std::deque<std::vector<std::byte>> answers_;
  std::vector<std::byte> collected_;
};

// oneDNN's sets of instructions are masks that contain the earlier ones.
bool has_bfloat16_instructions() {
  constexpr auto kNeeded = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & kNeeded) == kNeeded;
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(bool has_bfloat16) : has_bfloat16_(has_bfloat16) {}

  std::string name() const override { return "cpu"; }
  bool computes_on_host() const override { return true; }
  bool has_bfloat16() const override { return has_bfloat16_; }

  std::string description() const override {
    const dnnl::version_t* version = dnnl::version();
    return fmt::format("oneDNN {}.{}.{}", version->major, version->minor, version->patch);
  }

  DeviceArray allocate(std::size_t bytes) override {
    bytes = std::max<std::size_t>(bytes, 1);
    const bool huge = bytes >= kHugePageBytes;
    void* memory = nullptr;
    if (posix_memalign(&memory, huge ? kHugePageBytes : kCacheLineBytes, bytes) != 0) {
      throw Error(
          fmt::format(R"(no memory for an array of {}. Lower "batch_size", or shrink the model.)",
                      format_bytes(bytes)));
    }
    if (huge) madvise(memory, bytes, MADV_HUGEPAGE);  // a hint, which may be refused
    std::memset(memory, 0, bytes);
    return {static_cast<std::byte*>(memory), [](std::byte* array) { std::free(array); }};
  }

  void write(std::span<const std::byte> bytes, void* destination) override {
    std::ranges::copy(bytes, static_cast<std::byte*>(destination));
  }

  void read(const void* source, std::span<std::byte> bytes) override {
    std::copy_n(static_cast<const std::byte*>(source), bytes.size(), bytes.begin());
  }

  std::unique_ptr<Uploader> uploader(std::span<std::byte> /*ring*/,
                                     std::span<const std::size_t> /*field_bytes*/) override {
    return std::make_unique<InPlaceUploader>();
  }

  std::unique_ptr<Mailbox> mailbox() override { return std::make_unique<HostMailbox>(); }

  std::unique_ptr<Task> prepare(const Step& step) override {
    return std::visit([&](const auto& work) { return task_for(work, step); }, step.work);
  }

  void run(const CellKernel& kernel) override {
    const auto [rows, width] =
        std::visit([](auto& one) { return std::pair(one.count, one.width); }, kernel);
    const std::size_t end = rows;
    const std::size_t block = std::max<std::size_t>(kCellBlockValues / width, 1);
    if (rows < 2 * block || omp_in_parallel() != 0) return run_cell_rows(kernel, 0, rows);
#pragma omp parallel for schedule(static)
    for (std::size_t first = 0; first < end; first += block) {
      run_cell_rows(kernel, first, std::min(end, first + block));
    }
  }

  void multiply(const MatrixProduct& product, const float* a, const float* b, float* c) override {
    multiply_on_cpu(product, a, b, c);
  }

  // Threads that have samples of their own never wait for each other between steps. But each reads
  // all of the recurrent kernel, which must be small or have many samples to serve.
  void share_samples(const Recurrence& recurrence,
                     const std::function<void(std::size_t, std::size_t)>& work) override {
    constexpr std::size_t kSmallKernelFloats = 1 << 16;
    const std::size_t least =
        recurrence.units * recurrence.gate_floats() <= kSmallKernelFloats ? 4 : 32;
    const std::size_t samples = recurrence.samples;
    const auto threads = static_cast<std::size_t>(omp_get_max_threads());
    if (samples < least * threads) return work(0, samples);
#pragma omp parallel for schedule(static)
    for (std::size_t run = 0; run < threads; ++run) {
      const std::size_t first = samples * run / threads;
      work(first, samples * (run + 1) / threads - first);
    }
  }

 private:
  using TaskPointer = std::unique_ptr<Task>;

  static TaskPointer task_for(const MapKernel& kernel, const Step& /*step*/) {
    return make_map_task(kernel);
  }
  static TaskPointer task_for(const Gather& gather, const Step& /*step*/) {
    return make_gather_task(gather);
  }
  static TaskPointer task_for(const Recurrence& /*recurrence*/, const Step& /*step*/) {
    return nullptr;
  }

  TaskPointer task_for(const Pooling& pooling, const Step& step) {
    auto task = make_pooling_task(pooling);
    return step.arrays.front().element == Element::kFloat32
               ? std::move(task)
               : widen_task(*this, step, std::move(task));
  }

  template <typename Kind>
  TaskPointer task_for(const Kind& work, const Step& step) {
    if (step.arrays.front().element == Element::kFloat32)
      return make_cpu_task(work, Element::kFloat32);
    const auto widened = [&] {
      return widen_task(*this, step, make_cpu_task(work, Element::kFloat32));
    };
    try {
      return has_bfloat16_ ? make_cpu_task(work, Element::kBfloat16) : widened();
    } catch (const dnnl::error&) {
      return widened();
    }
  }

  bool has_bfloat16_;
};

}  // namespace

std::unique_ptr<Backend> open_cpu_backend() {
  return std::make_unique<CpuBackend>(has_bfloat16_instructions());
}

std::unique_ptr<Backend> open_reference_backend() {
  return std::make_unique<CpuBackend>(false);
}

}  // namespace stoker::trainer
