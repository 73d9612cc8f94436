#include <gtest/gtest.h>

#include "trainer/graph/lowering.hpp"
#include "trainer/model/exchanges.hpp"
#include "trainer/model/step_arrays.hpp"
#include "trainer/ops/matmul.hpp"
#include "trainer/ranks/hang.hpp"

namespace stoker::trainer {
namespace {

std::optional<std::pair<Hang::Kind, std::size_t>> hang_among(const std::vector<Activity>& ranks) {
  const auto hang = find_hang(ranks, Seconds(10));
  return hang ? std::optional(std::pair(hang->kind, hang->index)) : std::nullopt;
}

TEST(Hang, IsOfARankThatKeepsAnotherWaiting) {
  using enum Doing;
  const Seconds brief(9);
  const Seconds late(11);
  EXPECT_FALSE(hang_among({{kWorking, 9 * late}, {kWorking, 9 * late}}));
  EXPECT_FALSE(hang_among({{kWaiting, brief}, {kWorking, late}}));
  EXPECT_FALSE(hang_among({{kWaiting, 9 * late}, {kWorking, brief}}));
  EXPECT_FALSE(hang_among({{kResting, 9 * late}, {kWaiting, 9 * late}}));
  EXPECT_FALSE(hang_among({{kWaiting, late}, {kWaiting, late}}));
  EXPECT_EQ(hang_among({{kWaiting, late}, {kWorking, brief}, {kWorking, late}}),
            std::pair(Hang::Kind::kStuck, 2UL));
  EXPECT_EQ(hang_among({{kResting}, {kWaiting, {}, late}}), std::pair(Hang::Kind::kSilent, 1UL));
  EXPECT_EQ(hang_among({{kWaiting, 2 * late}, {kWaiting, 2 * late}}),
            std::pair(Hang::Kind::kAllWait, 0UL));
}

// After how many steps each bucket goes, by its layer, and how many steps there are.
std::pair<std::map<std::size_t, std::size_t>, std::size_t> buckets_of_three_layers(
    BatchShare share) {
  constexpr std::size_t kWidth = 1536;
  Network network{.inputs = {{"x", {kWidth}}}, .outputs = {{"y", {kWidth}}}};
  for (const char* name : {"a", "b", "c"}) network.parameters.add({name, {kWidth, kWidth}});
  network.forward = [&](Trace& trace, std::span<const Tensor> inputs) {
    Tensor x = inputs.front();
    for (const Weight& weight : network.parameters.weights)
      x = ops::matmul(x, trace.weight(weight));
    return std::vector<Value>{{x}};
  };
  const Objective objective{.outputs = {{.loss = {"mae", {ScoreKind::kAbsoluteError}}}}};
  const ArrayForm array{Element::kFloat32, {kWidth}};
  const StepForm form{Purpose::kLearn, share.own_samples, {array, array}, share};
  const StepGraphs step = write_step(network, objective, form);
  const Plan plan = lower(step.graphs.front());
  std::map<std::size_t, std::size_t> buckets;
  for (const Exchange& exchange : plan_exchanges(plan, network.parameters, form, step, 2)) {
    const Slot slot = exchange.buffer.slot.value();
    EXPECT_EQ(exchange.is_awaited, slot.array == kResultArray);
    if (slot.array == kGradientArray)
      buckets[slot.offset / sizeof(float) / kWidth / kWidth] = exchange.after_steps;
  }
  return {buckets, plan.steps.size()};
}

TEST(Exchanges, SendALayersGradientWhileEarlierLayersWorkOutTheirs) {
  const auto [buckets, steps] = buckets_of_three_layers({4, 8});
  ASSERT_EQ(buckets.size(), 3U);
  EXPECT_LT(buckets.at(2), buckets.at(1));
  EXPECT_LT(buckets.at(1), buckets.at(0));
}

TEST(Exchanges, WaitForTheEndWhereRanksHaveDifferentPlans) {
  const auto [buckets, steps] = buckets_of_three_layers({4, 7});
  EXPECT_EQ(buckets, (std::map<std::size_t, std::size_t>{{0, steps}, {1, steps}, {2, steps}}));
}

}  // namespace
}  // namespace stoker::trainer
