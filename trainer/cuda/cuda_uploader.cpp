#include "trainer/cuda/cuda_uploader.hpp"

#include <array>
#include <cstring>
#include <functional>

#include "trainer/cuda/handles.hpp"
#include "trainer/graph/memory_plan.hpp"

namespace stoker::trainer {
namespace {

// Empty if the driver refuses, as it may for some kinds of mapping.
PageLock lock_pages(std::span<std::byte> memory) {
  if (memory.empty()) return {};
  if (cudaHostRegister(memory.data(), memory.size(), cudaHostRegisterDefault) == cudaSuccess) {
    return PageLock(memory.data());
  }
  forget_last_error();
  return {};
}

class CudaUploader final : public Uploader {
 public:
  CudaUploader(cudaStream_t compute, std::span<std::byte> ring,
               std::span<const std::size_t> field_bytes)
      : compute_(compute), ring_(ring), ring_lock_(lock_pages(ring)), copying_(create_stream()) {
    for (const std::size_t bytes : field_bytes) {
      offsets_.push_back(slot_bytes_);
      slot_bytes_ += aligned_bytes(bytes);
    }
    for (Slot& slot : slots_) {
      slot = {allocate_on_device(slot_bytes_), {}, create_event(), create_event()};
      if (!ring_lock_) slot.staging = allocate_locked(slot_bytes_);
    }
  }

  CudaUploader(const CudaUploader&) = delete;
  CudaUploader& operator=(const CudaUploader&) = delete;

  // Nothing may be in flight when the pages are unlocked and the slots freed.
  ~CudaUploader() override {
    static_cast<void>(cudaStreamSynchronize(copying_.get()));
    static_cast<void>(cudaStreamSynchronize(compute_));
  }

  void upload(std::span<const std::span<const std::byte>> fields) override {
    // All that will read the previous batch is queued by now.
    check(cudaEventRecord(slots_[current_].consumed.get(), compute_), "mark a batch as used");
    current_ = (current_ + 1) % slots_.size();
    Slot& slot = slots_[current_];
    check(cudaStreamWaitEvent(copying_.get(), slot.consumed.get(), 0), "await a free slot");

    for (std::size_t i = 0; i < fields.size(); ++i) {
      void* destination = static_cast<std::byte*>(slot.device.get()) + offsets_[i];
      const void* source = is_locked(fields[i]) ? fields[i].data() : stage(slot, i, fields[i]);
      check(cudaMemcpyAsync(destination, source, fields[i].size(), cudaMemcpyHostToDevice,
                            copying_.get()),
            "receive a batch");
    }
    check(cudaEventRecord(slot.arrived.get(), copying_.get()), "mark a batch as received");
  }

  std::vector<const void*> receive() override {
    const Slot& slot = slots_[current_];
    check(cudaStreamWaitEvent(compute_, slot.arrived.get(), 0), "await a batch");
    std::vector<const void*> addresses;
    addresses.reserve(offsets_.size());
    for (const std::size_t offset : offsets_)
      addresses.push_back(static_cast<const std::byte*>(slot.device.get()) + offset);
    return addresses;
  }

  bool has_locked_ring() const override { return ring_lock_ != nullptr; }

 private:
  struct Slot {
    DeviceMemory device;
    LockedMemory staging;  // with a locked ring, made only if a field lies outside it
    CudaEvent arrived;
    CudaEvent consumed;
  };

  bool is_locked(std::span<const std::byte> field) const {
    const std::less_equal<const std::byte*> not_after;
    return ring_lock_ && not_after(ring_.data(), field.data()) &&
           not_after(field.data() + field.size(), ring_.data() + ring_.size());
  }

  // Only a copy from page-locked memory overlaps with computing.
  const void* stage(Slot& slot, std::size_t index, std::span<const std::byte> field) {
    if (!slot.staging) slot.staging = allocate_locked(slot_bytes_);
    check(cudaEventSynchronize(slot.arrived.get()), "finish receiving a batch");
    return std::memcpy(static_cast<std::byte*>(slot.staging.get()) + offsets_[index], field.data(),
                       field.size());
  }

  cudaStream_t compute_;
  std::span<std::byte> ring_;
  PageLock ring_lock_;
  CudaStream copying_;
  std::vector<std::size_t> offsets_;
  std::size_t slot_bytes_ = 0;
  std::array<Slot, 2> slots_;
  std::size_t current_ = 0;
};

}  // namespace

std::unique_ptr<Uploader> make_cuda_uploader(cudaStream_t compute, std::span<std::byte> ring,
                                             std::span<const std::size_t> field_bytes) {
  return std::make_unique<CudaUploader>(compute, ring, field_bytes);
}

}  // namespace stoker::trainer
