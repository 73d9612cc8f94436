#include "python/native/forked_worker.hpp"

#include <fcntl.h>
#include <malloc.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <array>
#include <map>
#include "common/arithmetic.hpp"
#include "common/os/signals.hpp"
#include "common/protocol/python_host.hpp"
#include "common/shm/fence.hpp"
#include "common/shm/pulse.hpp"
#include "python/native/arrays.hpp"
#include "python/native/gil.hpp"
#include "python/native/hash_secret.hpp"

namespace stoker {
namespace {

namespace nb = nanobind;

constexpr std::chrono::milliseconds kLookForAdmission{100};

// Ends this process with its parent, and names it for `ps`.
void belong_to_daemon(const std::string& name) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  prctl(PR_SET_NAME, name.c_str());
  ignore_signals_for_the_consumer();
}

// The daemon holds the other end of the pipe for as long as it wants this worker.
bool is_forsaken(int stacks) {
  pollfd watched{stacks, 0, 0};
  return poll(&watched, 1, 0) > 0;
}

// Else each batch's arrays come fresh from the kernel, a page fault for every 4 kB.
void keep_freed_memory() {
  mallopt(M_MMAP_THRESHOLD, 32 * kMiB);
  mallopt(M_TRIM_THRESHOLD, 256 * kMiB);
}

// How long this thread has been on a core, or waiting for one.
class RunnableTime {
 public:
  Seconds now() const {
    std::array<char, 128> text{};
    if (pread(file_.get(), text.data(), text.size() - 1, 0) <= 0)
      return Clock::now().time_since_epoch();
    char* rest = nullptr;
    const std::uint64_t running = std::strtoull(text.data(), &rest, 10);
    return std::chrono::nanoseconds(running + std::strtoull(rest, nullptr, 10));
  }

 private:
  Descriptor file_{open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC)};
};

class ForkedWorker {
 public:
  // Returns once the daemon has admitted this process.
  ForkedWorker(std::uint32_t index, const std::vector<int>& descriptors)
      : index_(index),
        ring_(descriptors.at(kRingSegment)),
        mapping_(descriptors[kControlSegment]),
        control_(ControlBlock::found_in(mapping_)),
        slot_(control_.workers.at(index)),
        pulse_(control_.board, slot_) {
    const int stacks = descriptors.at(kSegmentCount);
    for (Doorbell& bell = control_.board.work_bell;;) {
      const std::uint32_t heard = bell.listen();
      const bool is_admitted = slot_.admitted.load(std::memory_order_acquire) == getpid();
      if (is_admitted) belong_to_daemon("stoker-worker");
      if (is_forsaken(stacks)) _exit(0);
      if (is_admitted) break;
      bell.wait(heard, kLookForAdmission);
    }
    submit_to_fencing(descriptors[kControlSegment], slot_);
    const sched_param priority{};
    if (sched_getscheduler(0) == SCHED_OTHER) sched_setscheduler(0, SCHED_BATCH, &priority);
    keep_freed_memory();
  }

  // A private copy of the next request's parts, or none if loops have ended. It ends the process if
  // there will be no more.
  nb::list next_request() {
    if (!await_claim()) return {};
    nb::list parts;
    for (const auto part : parts_of_parcel(buffer().request()))
      parts.append(nb::steal(PyByteArray_FromStringAndSize(
          reinterpret_cast<const char*>(part.data()), std::ssize(part))));
    return parts;
  }

  std::uint64_t oldest_live_loop() const { return control_.oldest_live_loop; }
  void note_oldest_kept_loop(std::uint64_t loop) {
    slot_.oldest_kept_loop = loop;
    control_.board.result_bell.ring();
  }

  // The user's code starts: what `place` names, or else what makes ready for it.
  void enter(const std::string& place, bool is_preparing) {
    book_sleep();
    pulse_.set_place(place, 0);
    slot_.sample.store(-1, std::memory_order_relaxed);
    slot_.switch_to(is_preparing ? Activity::kStarting : Activity::kPython);
    if (!is_preparing) entered_ = {Clock::now(), runnable_.now()};
    steps_ = 0;
    pulse_.step();
  }

  // Comes before each sample, with its index. That may be no number.
  void step(nb::handle index) {
    std::int64_t sample = -1;
    if (PyIndex_Check(index.ptr()) != 0) sample = PyNumber_AsSsize_t(index.ptr(), nullptr);
    if (sample < 0) PyErr_Clear();
    if (entered_ && ++steps_ == 2) slot_.has_timed_a_sample.store(true, std::memory_order_relaxed);
    slot_.sample.store(sample, std::memory_order_relaxed);
    pulse_.step();
  }

  // For an import, which says nothing of how long a sample takes.
  void beat() { pulse_.step(); }

  // Leaves the work to a fresh process.
  [[noreturn]] void resign() {
    slot_.has_resigned = true;
    control_.board.hand_on(claim_);
    _exit(0);
  }

  void reply(const nb::iterable& parts) {
    const HeldBuffers held(parts);
    if (entered_) slot_.has_timed_a_sample.store(true, std::memory_order_relaxed);
    book_sleep();
    slot_.switch_to(Activity::kComputing);
    pulse_.step();
    buffer().write_reply(held.parts);
    finish();
  }

 private:
  struct Moment {
    Instant time;
    Seconds runnable;
  };

  bool await_claim() {
    const ReleasedGil released;
    const auto have_loops_ended = [&] {
      return control_.oldest_live_loop > slot_.oldest_kept_loop;
    };
    while (const std::optional<Claim> claim = pulse_.await_claim(index_, have_loops_ended)) {
      claim_ = *claim;
      if (!buffer().header().is_unwanted) return true;
      finish();
    }
    if (have_loops_ended()) return false;
    if (control_.board.is_abandoned()) killpg(getpid(), SIGKILL);  // no daemon will
    _exit(0);
  }

  void finish() {
    control_.board.finish(claim_);
    pulse_.end();
  }

  void book_sleep() {
    const std::optional<Moment> start = std::exchange(entered_, std::nullopt);
    if (!start) return;
    const Seconds asleep = (Clock::now() - start->time) - (runnable_.now() - start->runnable);
    // The kernel books running time a tick at a time, so single differences may be below zero.
    asleep_ += asleep;
    if (asleep_ < Seconds(0.02)) return;
    add_as_sole_writer(
        slot_.python_asleep_ns,
        std::chrono::duration_cast<std::chrono::nanoseconds>(std::exchange(asleep_, {})).count());
  }

  ParcelBuffer& buffer() {
    return buffers_.try_emplace(claim_.work.buffer, ring_, claim_.work.buffer).first->second;
  }

  std::uint32_t index_;
  int ring_;
  Mapping mapping_;
  ControlBlock& control_;
  WorkerSlot& slot_;
  Pulse pulse_;
  Claim claim_;
  std::map<std::uint32_t, ParcelBuffer> buffers_;
  RunnableTime runnable_;
  std::optional<Moment> entered_;
  Seconds asleep_{};
  std::uint64_t steps_ = 0;
};

nb::bytes host_setup_in(int segment) {
  const Mapping mapping(segment);
  const auto document = document_in(mapping);
  return nb::bytes(document.data(), document.size());
}

}  // namespace

void define_forked_worker(nb::module_& module) {
  module.attr("stack_signal") = stack_signal();
  module.attr("descriptor_count") = kSegmentCount + 1;
  const nb::dict roles;
  roles["setup"] = +kHostSetupSegment;
  roles["output"] = +kConsumerOutput;
  roles["errors"] = +kConsumerErrors;
  roles["arena"] = +kArenaSegment;
  roles["stacks"] = +kSegmentCount;
  module.attr("descriptor_roles") = roles;
  module.def("belong_to_daemon", belong_to_daemon);
  module.def("host_setup_in", host_setup_in);
  module.def("hash_secret", hash_secret);
  module.def("hash_under", hash_under);
  nb::class_<ForkedWorker>(module, "Worker")
      .def(nb::init<std::uint32_t, const std::vector<int>&>())
      .def("next_request", &ForkedWorker::next_request)
      .def("oldest_live_loop", &ForkedWorker::oldest_live_loop)
      .def("note_oldest_kept_loop", &ForkedWorker::note_oldest_kept_loop)
      .def("enter", &ForkedWorker::enter)
      .def("step", &ForkedWorker::step, nb::arg().none())
      .def("resign", &ForkedWorker::resign)
      .def("beat", &ForkedWorker::beat)
      .def("reply", &ForkedWorker::reply);
}

}  // namespace stoker
