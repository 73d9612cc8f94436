// Whole steps.
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "common/plan/permutation.hpp"
#include "tests/unit/trainer/backend_fixture.hpp"
#include "tests/unit/trainer/forwarding_backend.hpp"
#include "tests/unit/trainer/small_networks.hpp"

namespace stoker::trainer {
namespace {

constexpr std::size_t kLearnedSamples = 3;

TEST_P(Conformance, ALearnerRepeatsItsStepsBitForBitFromASavedState) {
  const KerasModel model(kImageModel);
  const Network& network = model.built.network;
  const Objective objective = objective_of(ScoreKind::kSquaredError, {.learning_rate = 0.05});
  const std::vector<const void*> batch{upload(Computation().random_values(kLearnedSamples * 60)),
                                       upload(Doubles(kLearnedSamples * 8, 0.9))};
  const auto loss_after = [&](Learner& learner, int steps, Purpose purpose = Purpose::kLearn) {
    double loss = 0;
    for (int step = 0; step < steps; ++step) {
      loss = take_step(learner, float_form(network, purpose, kLearnedSamples), batch).values.at(0);
    }
    return loss;
  };
  Learner first(*backend_, network, objective);
  first.load(LearnedState::starting_from(network.parameters.initial_weights(0)));
  const double untrained = loss_after(first, 2, Purpose::kScore);
  EXPECT_NEAR(loss_after(first, 1), untrained, 1e-6);

  Learner second(*backend_, network, objective);
  second.stop_recording();
  second.load(first.save());
  const double trained = loss_after(first, 40);
  EXPECT_LT(trained, untrained / 20);
  EXPECT_EQ(loss_after(second, 40), trained);
  EXPECT_EQ(second.save().weights, first.save().weights);
}

// Counts what would make a GPU's host wait.
class WatchedBackend final : public ForwardingBackend {
 public:
  using ForwardingBackend::ForwardingBackend;

  std::unique_ptr<Mailbox> mailbox() override { return std::make_unique<WatchedMailbox>(*this); }

  int take_waits() { return std::exchange(waits_, 0); }

 private:
  class WatchedMailbox final : public Mailbox {
   public:
    explicit WatchedMailbox(WatchedBackend& owner)
        : owner_(owner), real_(owner.waiting().mailbox()) {}

    void send(std::span<const std::byte> message, void* to) override { real_->send(message, to); }
    void ask_for(const void* from, std::size_t bytes) override { real_->ask_for(from, bytes); }
    std::span<const std::byte> collect() override {
      owner_.waiting();
      return real_->collect();
    }

   private:
    WatchedBackend& owner_;
    std::unique_ptr<Mailbox> real_;
  };

  Backend& waiting() override {
    ++waits_;
    return ForwardingBackend::waiting();
  }

  int waits_ = 0;
};

TEST_P(Conformance, AStepAllocatesNothingWaitsOnceAndRepeatsFromASavedState) {
  using enum Purpose;
  Objective objective =
      objective_of(ScoreKind::kSquaredError, {.kind = OptimizerSettings::Kind::kRmsProp,
                                              .clipping = OptimizerSettings::Clipping::kEachNorm,
                                              .clip_to = 0.1,
                                              .momentum = 0.5});
  objective.outputs[0].metrics = {{"auc", {ScoreKind::kAreaUnderCurve}}};
  Computation dice;
  const std::array<const void*, 2> batch{upload(dice.random_values(kLearnedSamples * 60)),
                                         upload(dice.random_values(kLearnedSamples * 8))};
  for (const std::string_view json : {kImageModel, kSequenceModel}) {
    const KerasModel model(json);
    const Network& network = model.built.network;
    WatchedBackend watched(*backend_);
    const auto train = [&](const LearnedState& start, std::initializer_list<Purpose> purposes) {
      Learner learner(watched, network, objective, 7);
      for (const Purpose purpose : purposes) {
        learner.prepare(float_form(network, purpose, kLearnedSamples));
      }
      learner.load(start);
      watched.take_waits();
      for (const Purpose purpose : purposes) {
        learner.start_step(float_form(network, purpose, kLearnedSamples), batch);
        EXPECT_EQ(watched.take_waits(), 0);
        learner.finish_step();
        EXPECT_EQ(watched.take_waits(), 1);
      }
      return learner.save();
    };
    const auto start = LearnedState::starting_from(network.parameters.initial_weights(0));
    const LearnedState unbroken = train(start, {kLearn, kLearn, kLearn, kLearn});
    const LearnedState resumed =
        train(train(start, {kLearn, kScore}), {kScore, kLearn, kLearn, kLearn});
    EXPECT_NE(unbroken.weights, start.weights);
    EXPECT_EQ(resumed.weights, unbroken.weights);
    EXPECT_EQ(resumed.slots, unbroken.slots);
  }
}

TEST_P(Conformance, ALearnerTakesTwoStepsAtOnceAsItTakesThemInTurn) {
  const KerasModel model(kSequenceModel);
  const Network& network = model.built.network;
  const Objective objective = objective_of(ScoreKind::kSquaredError);
  Computation dice;
  const std::array<const void*, 2> batch{upload(dice.random_values(kLearnedSamples * 60)),
                                         upload(dice.random_values(kLearnedSamples * 8))};
  const auto losses_with = [&](std::size_t ahead) {
    Learner learner(*backend_, network, objective);
    learner.load(LearnedState::starting_from(network.parameters.initial_weights(0)));
    // The larger one is not prepared, so the arena grows under a step.
    const std::array<std::size_t, 5> sizes{1, 1, 1, kLearnedSamples, 1};
    Doubles losses;
    for (std::size_t i = 0; i < sizes.size() + ahead; ++i) {
      if (i < sizes.size())
        learner.start_step(float_form(network, Purpose::kLearn, sizes[i]), batch);
      if (i >= ahead) losses.push_back(learner.finish_step().values.at(0));
    }
    return losses;
  };
  EXPECT_EQ(losses_with(1), losses_with(0));
}

TEST_P(Conformance, TracksABatchNormsStatisticsUnlessItIsFrozen) {
  const KerasModel model(R"({"class_name": "Sequential", "config": {"layers": [
    {"class_name": "InputLayer", "config": {"shape": [1]}},
    {"class_name": "BatchNormalization", "config": {"momentum": 0.75, "epsilon": 0.25}},
    {"class_name": "BatchNormalization", "config": {"trainable": false, "epsilon": 3}}]}})");
  const Network& network = model.built.network;
  const Objective objective = objective_of(ScoreKind::kSquaredError, {.learning_rate = 0});
  const std::vector<const void*> batch{upload({1, 7}), upload({0, 0})};
  Learner learner(*backend_, network, objective);
  learner.load(LearnedState::starting_from(network.parameters.initial_weights(0)));
  expect_near(as_doubles(take_step(learner, float_form(network, Purpose::kLearn, 2), batch).values),
              {9 / 9.25 / 4});
  expect_near(
      as_doubles(take_step(learner, float_form(network, Purpose::kPredict, 2), batch).values),
      {0, 6 / std::sqrt(3.25) / 2});
}

TEST_P(Conformance, NamesTheFirstArrayWithAValueOutsideItsRange) {
  constexpr std::size_t kSamples = 5003;
  const Network network = network_of(
      {1}, [](Trace& trace, Tensor x) { return ops::less(x, 0) + trace.weight({"logits", {10}}); });
  const Objective objective = objective_of(ScoreKind::kSparseCrossentropy);
  Learner learner(*backend_, network, objective);
  const StepForm form{
      Purpose::kScore, kSamples, {{Element::kFloat32, {1}}, {Element::kFloat32, {1}}}};
  const auto failed_array = [&](double input, double label, std::size_t place) {
    Doubles inputs(kSamples, -3e38);
    Doubles labels(kSamples, 9);
    inputs[place] = input;
    labels[place] = label;
    const StepResult result = take_step(learner, form, {upload(inputs), upload(labels)});
    return result.failed ? static_cast<int>(result.failed->array.value()) : -1;
  };
  EXPECT_EQ(failed_array(0.5, 0, 1), -1);
  EXPECT_EQ(failed_array(NAN, 10, 0), 0);
  EXPECT_EQ(failed_array(-INFINITY, 0, kSamples - 1), 0);
  for (const double label : Doubles{10, -1, 2.5, -0.5, NAN, INFINITY}) {
    EXPECT_EQ(failed_array(0, label, 4096), 1) << label;
  }
}

TEST_P(Conformance, ChecksIdsThatAFloatWouldRound) {
  constexpr std::int32_t kEnd = (1 << 24) + 1;
  const Network network = network_of({1}, [](Trace& trace, Tensor x) {
    trace.require_indices(x, kEnd);
    return x * trace.weight({"one", {1}});
  });
  const Objective objective = objective_of(ScoreKind::kSquaredError);
  Learner learner(*backend_, network, objective);
  for (const std::int32_t id : {kEnd - 1, kEnd}) {
    float* field = upload({0});
    backend_->write(as_bytes(std::span(&id, 1)), field);
    const StepForm form{Purpose::kPredict, 1, {{Element::kInt32, {1}}}};
    EXPECT_EQ(take_step(learner, form, {field}).failed.has_value(), id == kEnd);
  }
}

// The checkpoints of every release resume with these masks, so this must never change.
bool is_kept(std::uint64_t key, std::size_t place, double rate) {
  const auto mix = [](std::uint32_t word) {
    word = (word ^ (word >> 16)) * 0x85ebca6bU;
    word = (word ^ (word >> 13)) * 0xc2b2ae35U;
    return word ^ (word >> 16);
  };
  return mix(mix(static_cast<std::uint32_t>(place + key)) ^
             static_cast<std::uint32_t>(key >> 32)) >= static_cast<std::uint32_t>(rate * 0x1p32);
}

TEST_P(Conformance, DropsByMasksThatOnlyTheSeedTheLayerAndTheStepFix) {
  const KerasModel model(R"({"class_name": "Sequential", "config": {"layers": [
    {"class_name": "InputLayer", "config": {"shape": [3, 301]}},
    {"class_name": "Dropout", "config": {"rate": 0.75}},
    {"class_name": "Dropout", "config": {"rate": 0}},
    {"class_name": "SpatialDropout1D", "config": {"rate": 0.5, "seed": 5}},
    {"class_name": "Flatten"},
    {"class_name": "Dense", "config": {"units": 1, "use_bias": false}}]}})");
  constexpr std::size_t kWidth = 301;
  constexpr std::size_t kValues = 3 * kWidth;
  const Network& network = model.built.network;
  const Objective objective = objective_of(
      ScoreKind::kAbsoluteError, {.kind = OptimizerSettings::Kind::kSgd, .learning_rate = 1});
  Doubles inputs(kValues, 1);
  inputs.resize(2 * kValues, 2);
  const std::vector<const void*> batch{upload(inputs), upload({1e9, 1e9})};
  Learner learner(*backend_, network, objective, 7);
  learner.load({std::vector<float>(network.parameters.weight_floats), {}, 40});

  // Each step adds the mean of what is kept to the kernel.
  Doubles kernel(kValues);
  for (std::uint64_t step = 40; step < 44; ++step) {
    take_step(learner, float_form(network, Purpose::kLearn, 2), batch);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (is_kept(derive_key({7, 0, step}), i, 0.75) &&
          is_kept(derive_key({5, 1, step}), i / kValues * kWidth + i % kWidth, 0.5)) {
        kernel[i % kValues] += inputs[i] * 4 * 2 / 2;
      }
    }
  }
  const LearnedState state = learner.save();
  expect_near(as_doubles(network.parameters.weights[0].part_of(state.weights)), kernel, kExactly);
  const double sum = std::accumulate(kernel.begin(), kernel.end(), 0.0);
  expect_near(
      as_doubles(take_step(learner, float_form(network, Purpose::kPredict, 2), batch).values),
      {sum, 2 * sum}, kExactly);
}

}  // namespace
}  // namespace stoker::trainer
