// What the CPU and CUDA back ends do: hold memory, and run the steps of a plan.
//
// Every bare pointer here is an address on the device, where only the back end may follow it. Calls
// take effect in order, but may return before they have; read() waits. For one thread at a time.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/error.hpp"
#include "trainer/device/cell_kernels.hpp"
#include "trainer/device/collectives.hpp"
#include "trainer/graph/plan.hpp"

namespace stoker::trainer {

// The device works, but the job is too large for its memory.
class DeviceFull : public Error {
 public:
  using Error::Error;
};

using DeviceArray = std::unique_ptr<std::byte, void (*)(std::byte*)>;

// A step, with its algorithm chosen. Its additions have a fixed order, so it repeats bit for bit.
class Task {
 public:
  virtual ~Task() = default;
  // Room that it needs only while it runs.
  virtual std::size_t workspace_bytes() const { return 0; }
  // The size of its last output, if that is a memo.
  virtual std::optional<std::size_t> memo_bytes() const { return std::nullopt; }
  // It allocates nothing and never waits, so that it can be recorded.
  virtual void run(std::span<void* const> arrays, std::byte* workspace) = 0;
};

// Calls that the device can repeat at the cost of one, with the same addresses.
class Recording {
 public:
  virtual ~Recording() = default;
  virtual void replay() = 0;
};

// The few bytes that go to the device before each step, and come back after it. Two steps may be
// under way.
class Mailbox {
 public:
  virtual ~Mailbox() = default;
  // These two don't wait, and `message` may change at once.
  virtual void send(std::span<const std::byte> message, void* destination) = 0;
  virtual void ask_for(const void* source, std::size_t bytes) = 0;
  // Waits for the oldest answer, and for no later work. It is good until the next call.
  virtual std::span<const std::byte> collect() = 0;
};

// Brings the fields of a batch to the device.
class Uploader {
 public:
  virtual ~Uploader() = default;
  // Starts the copy. The caller keeps `fields` unchanged until the work on them has been awaited.
  virtual void upload(std::span<const std::span<const std::byte>> fields) = 0;
  // Returns each field's address on the device, good for the work queued before the next upload.
  // Only work that is queued after this call waits for the copy.
  virtual std::vector<const void*> receive() = 0;
  virtual bool has_locked_ring() const { return false; }
};

// What a back end makes must not outlive it.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string name() const = 0;         // "cpu", "cuda:0"
  virtual std::string description() const = 0;  // the hardware and libraries
  virtual bool computes_on_host() const = 0;
  virtual std::string pci_address() const { return ""; }  // "0000:3B:00.0"
  // False once it has had to take an algorithm whose results vary from run to run.
  virtual bool is_repeatable() const { return true; }
  // Without the hardware it rounds alike, and gains no speed.
  virtual bool has_bfloat16() const = 0;
  // For the float32 products of the tasks that follow, where the hardware has it.
  virtual void allow_tf32(bool /*is_allowed*/) {}

  // Filled with zeros.
  virtual DeviceArray allocate(std::size_t bytes) = 0;
  virtual void write(std::span<const std::byte> bytes, void* destination) = 0;
  virtual void read(const void* source, std::span<std::byte> bytes) = 0;

  // Most fields will lie in `ring`, which outlives the uploader. None exceeds its `field_bytes`.
  virtual std::unique_ptr<Uploader> uploader(std::span<std::byte> ring,
                                             std::span<const std::size_t> field_bytes) = 0;
  virtual std::unique_ptr<Mailbox> mailbox() = 0;

  // Every rank calls it, and it returns once all have. Null where arrays lie in the host's memory,
  // which the ranks can send by themselves.
  virtual std::unique_ptr<Collectives> connect(const Introduction& /*ranks*/) { return nullptr; }
  // Throws the Error with which that would fail for lack of a library.
  virtual void require_collectives() {}

  // Null only for a Recurrence, which is then composed of the three calls below.
  virtual std::unique_ptr<Task> prepare(const Step& step) = 0;
  virtual void run(const CellKernel& kernel) = 0;
  virtual void multiply(const MatrixProduct& product, const float* a, const float* b, float* c) = 0;

  // Has `work` take all of a recurrence's samples, in runs that may go side by side.
  virtual void share_samples(
      const Recurrence& recurrence,
      const std::function<void(std::size_t first, std::size_t count)>& work) {
    work(0, recurrence.samples);
  }

  // Runs nothing. Null if the device doesn't record, or has refused to.
  virtual std::unique_ptr<Recording> record(const std::function<void()>& /*calls*/) {
    return nullptr;
  }
};

}  // namespace stoker::trainer
