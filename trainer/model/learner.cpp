#include "trainer/model/learner.hpp"

#include <algorithm>
#include <cstring>

#include "common/plan/permutation.hpp"
#include "trainer/graph/lowering.hpp"
#include "trainer/graph/memory_plan.hpp"
#include "trainer/model/optimizer.hpp"
#include "trainer/model/step_arrays.hpp"

namespace stoker::trainer {
namespace {

// A device that records has a batch at one of few places.
constexpr std::size_t kMostRecordings = 8;

}  // namespace

Learner::Learner(Backend& backend, const Network& network, const Objective& objective,
                 std::uint64_t seed, Teamwork team)
    : backend_(backend),
      network_(network),
      objective_(objective),
      seed_(seed),
      team_(team),
      learning_rate_(objective.optimizer.learning_rate),
      mailbox_(backend.mailbox()),
      records_(!backend.computes_on_host()) {
  while (arrays_.size() < kFirstBatchArray) arrays_.emplace_back(nullptr, nullptr);
  const Parameters& parameters = network.parameters;
  arrays_[kWeightArray] = backend.allocate(parameters.weight_floats * sizeof(float));
  arrays_[kGradientArray] = backend.allocate(parameters.trainable_floats * sizeof(float));
  for (const std::string& name : objective.optimizer.slots()) {
    arrays_[array_of_slot(name)] = backend.allocate(parameters.trainable_floats * sizeof(float));
  }
}

void Learner::prepare(const StepForm& form) {
  compiled(form);
}

Learner::Compiled& Learner::compiled(const StepForm& form) {
  if (const auto known = steps_.find(form); known != steps_.end()) return known->second;
  StepGraphs written = write_step(network_, objective_, form);
  Compiled step{{}, written.checks, written.result_floats, std::move(written.seeds)};
  for (const Graph& graph : written.graphs) {
    reserve(arena_, arena_bytes_, step.programs.emplace_back(backend_, graph).arena_bytes());
  }
  step.exchanges =
      plan_exchanges(step.programs.front().plan(), network_.parameters, form, written, team_.ranks);
  reserve(arrays_[kMessageArray], message_bytes_,
          (kFirstKeyWord + 2 * step.seeds.size()) * sizeof(float));
  reserve(arrays_[kResultArray], result_bytes_, step.result_floats * sizeof(float));
  return steps_.emplace(form, std::move(step)).first->second;
}

void Learner::reserve(DeviceArray& array, std::size_t& has, std::size_t bytes) {
  if (bytes <= has) return;

  for (auto& [form, step] : steps_) step.recordings.clear();
  array.reset();
  has = 0;
  array = backend_.allocate(bytes);
  has = bytes;
}

void Learner::load(const LearnedState& state) {
  backend_.write(as_bytes(std::span(state.weights)), arrays_[kWeightArray].get());
  const std::size_t count = network_.parameters.trainable_floats;
  for (const std::string& name : objective_.optimizer.slots()) {
    const auto saved = state.slots.find(name);
    const std::vector<float> zeros(saved == state.slots.end() ? count : 0);
    backend_.write(
        as_bytes(std::span(saved == state.slots.end() ? zeros : saved->second).first(count)),
        arrays_[array_of_slot(name)].get());
  }
  iterations_ = state.iterations;
}

void Learner::spread_state(std::uint64_t iterations) {
  iterations_ = iterations;
  if (team_.collectives == nullptr) return;
  const auto spread = [&](std::size_t array, std::size_t count) {
    if (count == 0) return;
    team_.collectives->copy_from_first(reinterpret_cast<float*>(arrays_[array].get()), count);
  };
  spread(kWeightArray, network_.parameters.weight_floats);
  for (const std::string& name : objective_.optimizer.slots())
    spread(array_of_slot(name), network_.parameters.trainable_floats);
  team_.collectives->join();
  // So that no rank goes on to something else while another still needs it.
  std::byte any{};
  backend_.read(arrays_[kWeightArray].get(), {&any, 1});
}

LearnedState Learner::save() {
  require(under_way_.empty(), "a state is saved between steps");
  const Parameters& parameters = network_.parameters;
  LearnedState state{std::vector<float>(parameters.weight_floats), {}, iterations_};
  backend_.read(arrays_[kWeightArray].get(), as_writable_bytes(std::span(state.weights)));
  for (const std::string& name : objective_.optimizer.slots()) {
    std::vector<float>& values = state.slots[name];
    values.resize(parameters.weight_floats);
    backend_.read(arrays_[array_of_slot(name)].get(),
                  as_writable_bytes(std::span(values).first(parameters.trainable_floats)));
  }
  return state;
}

std::vector<std::uint32_t> Learner::message_for(const Compiled& step) const {
  const OptimizerSettings& optimizer = objective_.optimizer;
  const auto rate = static_cast<float>(
      optimizer.schedule ? optimizer.schedule->rate_after(static_cast<double>(iterations_))
                         : learning_rate_);
  std::vector<std::uint32_t> words(kFirstKeyWord);
  words[kLearningRateWord] = bits_of(rate);
  words[kStepSizeWord] = bits_of(adam_step_size(optimizer, rate, iterations_));
  for (std::size_t number = 0; number < step.seeds.size(); ++number) {
    std::uint64_t key = derive_key({step.seeds[number].value_or(seed_), number, iterations_});
    if (team_.rank > 0) key = derive_key({key, team_.rank});
    words.insert(words.end(),
                 {static_cast<std::uint32_t>(key), static_cast<std::uint32_t>(key >> 32)});
  }
  return words;
}

void Learner::start_step(const StepForm& form, std::span<const void* const> arrays) {
  require(under_way_.size() < 2, "at most two steps are under way");
  Compiled& step = compiled(form);
  std::vector<void*> all;
  all.reserve(arrays_.size() + arrays.size());
  for (const DeviceArray& array : arrays_) all.push_back(array.get());
  for (const void* array : arrays) all.push_back(const_cast<void*>(array));

  const std::vector<std::uint32_t> message = message_for(step);
  mailbox_->send(as_bytes(std::span(message)), all[kMessageArray]);
  run(step, all);
  mailbox_->ask_for(all[kResultArray], step.result_floats * sizeof(float));
  under_way_.push_back(&step);
  if (form.purpose == Purpose::kLearn) ++iterations_;
}

void Learner::run(Compiled& step, const std::vector<void*>& arrays) {
  Recordings* recordings = recordings_for(step, arrays);
  replays_ = recordings != nullptr;
  Program& first = step.programs.front();
  std::size_t done = 0;
  const auto run_up_to = [&](std::size_t end) {
    for (std::size_t number = done; number < end; ++number)
      first.run_step(number, arrays, arena_.get());
  };
  for (std::size_t i = 0; i < step.exchanges.size(); ++i) {
    const Exchange& exchange = step.exchanges[i];
    if (exchange.after_steps > done) {
      run_stretch([&] { run_up_to(exchange.after_steps); }, replays_ ? &(*recordings)[i] : nullptr);
    }
    done = exchange.after_steps;
    if (team_.collectives == nullptr) continue;
    void* values = first.address_of(exchange.buffer, arrays, arena_.get());
    team_.collectives->add_up(static_cast<float*>(values), exchange.buffer.bytes / sizeof(float));
    if (exchange.is_awaited) team_.collectives->join();
  }
  if (done > 0 && step.programs.size() == 1) return;
  const auto the_rest = [&] {
    run_up_to(first.plan().steps.size());
    for (std::size_t i = 1; i < step.programs.size(); ++i)
      step.programs[i].run(arrays, arena_.get());
  };
  run_stretch(the_rest, replays_ ? &recordings->back() : nullptr);
}

// The first step at each place is plain, since libraries set themselves up in their first call.
Learner::Recordings* Learner::recordings_for(Compiled& step,
                                             const std::vector<void*>& arrays) const {
  if (!records_) return nullptr;
  if (const auto known = step.recordings.find(arrays); known != step.recordings.end())
    return &known->second;
  if (step.recordings.size() < kMostRecordings)
    step.recordings.emplace(arrays, step.exchanges.size() + 1);
  return nullptr;
}

void Learner::run_stretch(const std::function<void()>& calls,
                          std::unique_ptr<Recording>* recording) {
  if (recording == nullptr) return calls();
  if (!*recording) *recording = backend_.record(calls);
  records_ = replays_ = *recording != nullptr;
  replays_ ? (*recording)->replay() : calls();
}

void Learner::stop_recording() {
  records_ = false;
}

StepResult Learner::finish_step() {
  const Compiled& step = *under_way_.front();
  under_way_.pop_front();
  StepResult result{.values = std::vector<float>(step.result_floats)};
  std::memcpy(result.values.data(), mailbox_->collect().data(), step.result_floats * sizeof(float));
  for (std::size_t i = step.checks.size(); i-- > 0;) {
    if (result.values[i] != 0) result.failed = step.checks[i];
  }
  result.values.erase(result.values.begin(), result.values.begin() + std::ssize(step.checks));
  if (!step.exchanges.empty()) {
    result.has_failed_on_a_rank = result.values.front() != 0;
    result.values.erase(result.values.begin());
  }
  return result;
}

std::uint64_t bytes_for_step(const Network& network, const Objective& objective,
                             const StepForm& form) {
  std::size_t arena = 0;
  for (const Graph& graph : write_step(network, objective, form).graphs) {
    Plan plan = lower(graph);
    arena = std::max(arena, plan_memory(plan));
  }
  const Parameters& parameters = network.parameters;
  return arena +
         sizeof(float) * (parameters.weight_floats +
                          (1 + objective.optimizer.slots().size()) * parameters.trainable_floats);
}

}  // namespace stoker::trainer
