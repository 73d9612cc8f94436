#pragma once

#include <deque>
#include <map>
#include <vector>

#include "trainer/device/program.hpp"
#include "trainer/model/exchanges.hpp"
#include "trainer/model/learned_state.hpp"
#include "trainer/model/step.hpp"

namespace stoker::trainer {

struct StepResult {
  std::optional<ValueCheck> failed;  // the first check that did
  std::vector<float> values;         // the tallies, or each output's values in turn
  bool has_failed_on_a_rank = false;
};

// A learner's place among those that take each step together.
struct Teamwork {
  Collectives* collectives = nullptr;  // without them, the others add nothing
  std::size_t rank = 0;
  std::size_t ranks = 1;
};

// Takes a model's steps on a device. Its arguments outlive it.
class Learner {
 public:
  // `seed` is for random layers.
  Learner(Backend& backend, const Network& network, const Objective& objective,
          std::uint64_t seed = 0, Teamwork team = {});

  // Compiles the step and makes room for it, or else the first of its form does.
  void prepare(const StepForm& form);

  void load(const LearnedState& state);
  // Every rank calls it, and then has the state of rank 0, whose `iterations` these are.
  void spread_state(std::uint64_t iterations);
  LearnedState save();
  void set_learning_rate(double rate) { learning_rate_ = rate; }

  // Queues a step over arrays on the device. One other may be under way.
  void start_step(const StepForm& form, std::span<const void* const> arrays);
  // Awaits the oldest: the only wait for the device in a step.
  StepResult finish_step();

  // From now on each step is plain calls.
  void stop_recording();
  // False after that, or once the device has refused.
  bool records() const { return records_; }
  // True if the latest step was replayed.
  bool replays() const { return replays_; }

 private:
  // One for the calls before each exchange, and one for those after the last. Exchanges stay out of
  // them, so that ranks needn't agree on what they record.
  using Recordings = std::vector<std::unique_ptr<Recording>>;

  struct Compiled {
    std::deque<Program> programs;
    std::vector<ValueCheck> checks;
    std::size_t result_floats;
    std::vector<std::optional<std::uint64_t>> seeds;
    std::vector<Exchange> exchanges;
    std::map<std::vector<void*>, Recordings> recordings;  // by its arrays
  };

  Compiled& compiled(const StepForm& form);
  void reserve(DeviceArray& array, std::size_t& has, std::size_t bytes);
  std::vector<std::uint32_t> message_for(const Compiled& step) const;
  void run(Compiled& step, const std::vector<void*>& arrays);
  Recordings* recordings_for(Compiled& step, const std::vector<void*>& arrays) const;
  void run_stretch(const std::function<void()>& calls, std::unique_ptr<Recording>* recording);

  Backend& backend_;
  const Network& network_;
  const Objective& objective_;
  std::uint64_t seed_;
  Teamwork team_;
  double learning_rate_;
  std::uint64_t iterations_ = 0;
  std::vector<DeviceArray> arrays_;  // by StepArray
  std::size_t message_bytes_ = 0;
  std::size_t result_bytes_ = 0;
  DeviceArray arena_{nullptr, nullptr};
  std::size_t arena_bytes_ = 0;
  std::map<StepForm, Compiled> steps_;  // a job has few: each stream's full and last batch
  std::unique_ptr<Mailbox> mailbox_;
  std::deque<const Compiled*> under_way_;
  bool records_;
  bool replays_ = false;
};

// About the memory that a Learner takes on its device for that step.
std::uint64_t bytes_for_step(const Network& network, const Objective& objective,
                             const StepForm& form);

}  // namespace stoker::trainer
