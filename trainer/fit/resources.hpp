#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "client/opening/stream.hpp"
#include "trainer/check/device_check.hpp"
#include "trainer/fit/job_reporter.hpp"
#include "trainer/job/trained_job.hpp"
#include "trainer/keras/built_model.hpp"
#include "trainer/model/learner.hpp"
#include "trainer/ranks/ranks.hpp"

namespace stoker::trainer {

// A job with its device and streams open, its cores taken, and its model fitted to the data.
struct Resources {
  // Throws Interrupted when asked to stop, as does every wait of its streams.
  Resources(Job requested, JobReporter& job_reporter);
  // Opens only `test`.
  Resources(const TrainedJob& trained, JobReporter& job_reporter);

  // The keys of a report that tell of the device.
  Json device_report(bool has_locked_ring) const;

  bool captures_steps() const { return check && check->capture == Capture::kAgrees; }
  // Before a learner's steps, so that it records only if the check allows. And after them, so that
  // the report knows of a refusal.
  void agree_on_capture(Learner& learner);

  Teamwork teamwork() const { return {collectives.get(), ranks.rank(), ranks.count()}; }
  // Gives every rank's learner the state of rank 0's.
  void spread_state(Learner& learner, std::uint64_t iterations);

  Purpose purpose_of(const Stream& stream) const;
  // Of each size of batch in each open stream.
  std::set<StepForm> step_forms() const;

  bool steps_in_host_memory() const {
    return backend->computes_on_host() && !job.device.stands_in_for_gpu;
  }
  // Of the host's memory, if so many ranks take their steps in it.
  std::uint64_t model_bytes(std::size_t stepping_ranks) const;

  Job job;  // with every choice filled in
  JobReporter& reporter;
  Ranks& ranks;
  std::function<void()> while_waiting;  // for a batch or for other ranks; see WaitingHook
  std::vector<std::string> warnings;
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Collectives> collectives;  // if there are other ranks
  std::optional<DeviceCheck> check;          // that a GPU has passed, or a CPU's bfloat16
  std::optional<Stream> train;
  std::optional<Stream> validation;
  std::optional<Stream> test;
  std::string test_name = "test";
  BuiltModel model;

 private:
  void open_on_sound_device(const std::function<void()>& open_streams);
  int gpu_of_rank() const;
  void check_gpu(const Job& requested);
  void check_native_bfloat16();
  void run_check();
  void require_memory() const;
  void open_for_training();
  void open_for_inference(bool is_on_file);
  void on_waiting();
  void share_out(StreamSpec& spec) const;
  void connect_ranks();
  StreamOptions options_for(const std::string& name);
  void open(std::optional<Stream>& stream, StreamSpec& spec, const std::string& name);
  bool is_scored_by_its_batches(const StreamSpec& spec) const;
  void open_held_out(std::optional<Stream>& stream, StreamSpec& spec, const std::string& name);
  void require_apart_from_training_files();
  void reserve_cores(const StreamSpec& beside);

  CpuList allowed_ = allowed_cpus();
  // So that no wait of the ranks calls what has gone.
  std::unique_ptr<Ranks, void (*)(Ranks*)> hooked_{&ranks,
                                                   [](Ranks* of) { of->while_waiting = nullptr; }};
};

// While it lives, that call runs in each wait for a batch or for other ranks.
class WaitingHook {
 public:
  WaitingHook(Resources& resources, std::function<void()> call) : resources_(resources) {
    resources.while_waiting = std::move(call);
  }
  WaitingHook(const WaitingHook&) = delete;
  WaitingHook& operator=(const WaitingHook&) = delete;
  ~WaitingHook() { resources_.while_waiting = nullptr; }

 private:
  Resources& resources_;
};

}  // namespace stoker::trainer
