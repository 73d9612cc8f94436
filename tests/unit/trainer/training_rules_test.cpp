// The pure rules around training: when to stop, which cores to take, and how weights start.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "common/text.hpp"
#include "trainer/fit/early_stopping.hpp"
#include "trainer/fit/progress_text.hpp"

#include "trainer/keras/initializers.hpp"

namespace stoker::trainer {
namespace {

// How many epochs run, and which is the best.
std::pair<std::size_t, std::size_t> outcome(const EarlyStopping& rule,
                                            const std::vector<double>& values) {
  std::size_t epochs = 1;
  while (epochs < values.size() && !rule.review(std::span(values).first(epochs)).stop) ++epochs;
  return {epochs, rule.review(std::span(values).first(epochs)).best_epoch.value()};
}

TEST(EarlyStopping, WaitsForItsPatienceAfterTheBestEpoch) {
  const std::vector<double> losses{5, 4, 4, 3.9, 6, 7, 8, 1};
  using Outcome = std::pair<std::size_t, std::size_t>;
  EXPECT_EQ(outcome({}, losses), Outcome(3, 1));
  EXPECT_EQ(outcome({.patience = 2}, losses), Outcome(6, 3));
  EXPECT_EQ(outcome({.patience = 4}, losses), Outcome(8, 7));
  EXPECT_EQ(outcome({.monitor = {.min_delta = 0.5}, .patience = 2}, losses), Outcome(4, 1));
  EXPECT_EQ(outcome({.patience = 3, .baseline = 2}, losses), Outcome(3, 1));
  EXPECT_EQ(outcome({.start_from_epoch = 4}, losses), Outcome(6, 4));
  EXPECT_EQ(outcome({.monitor = {.higher_is_better = true}, .patience = 1}, losses), Outcome(2, 0));
}

std::vector<float> drawn(std::string_view initializer, std::uint64_t seed = 0,
                         std::uint64_t number = 0) {
  const Shape shape{5, 40, 200};  // fans of 200 and 1000
  std::vector<float> values(element_count(shape));
  const Json json = Json::parse(initializer);
  initialize(parse_initializer(JsonValue(json, "")), shape, seed, number, values);
  return values;
}

TEST(Initializer, HasKerasSpreadAndBounds) {
  struct Case {
    std::string_view initializer;
    double mean;
    double deviation;
    double bound;  // in deviations
  };
  const double uniform = std::sqrt(3.0);
  const double truncated = 2 / 0.8796256;
  for (const auto& [initializer, mean, deviation, bound] : std::vector<Case>{
           {R"("glorot_uniform")", 0, std::sqrt(2.0 / 1200), uniform},
           {R"({"class_name": "GlorotNormal"})", 0, std::sqrt(2.0 / 1200), truncated},
           {R"("he_normal")", 0, std::sqrt(2.0 / 200), truncated},
           {R"("lecun_uniform")", 0, std::sqrt(1.0 / 200), uniform},
           {R"({"class_name": "VarianceScaling", "config": {"scale": 3, "mode": "fan_out"}})", 0,
            std::sqrt(3.0 / 1000), truncated},
           {R"({"class_name": "RandomUniform", "config": {"minval": 1, "maxval": 3}})", 2,
            1 / uniform, uniform},
           {R"({"class_name": "RandomNormal", "config": {"mean": 1}})", 1, 0.05, 6},
           {R"({"class_name": "Constant", "config": {"value": 0.5}})", 0.5, 0, 0}}) {
    SCOPED_TRACE(initializer);
    const std::vector<float> values = drawn(initializer);
    double squares = 0;
    for (const double value : values) {
      ASSERT_LE(std::abs(value - mean), bound * deviation * 1.00001);
      squares += (value - mean) * (value - mean);
    }
    EXPECT_NEAR(std::sqrt(squares / static_cast<double>(values.size())), deviation,
                0.015 * deviation);
  }
}

TEST(Initializer, DependsOnTheSeedAndTheWeightUnlessItHasItsOwnSeed) {
  EXPECT_EQ(drawn(R"("he_normal")", 7, 2), drawn(R"("he_normal")", 7, 2));
  EXPECT_NE(drawn(R"("he_normal")", 7, 2), drawn(R"("he_normal")", 8, 2));
  EXPECT_NE(drawn(R"("he_normal")", 7, 2), drawn(R"("he_normal")", 7, 3));
  constexpr std::string_view kSeeded = R"({"class_name": "HeNormal", "config": {"seed": 1}})";
  EXPECT_EQ(drawn(kSeeded, 7, 2), drawn(kSeeded, 8, 3));
}

TEST(ProgressDisplay, ShortensDurationsAndScores) {
  EXPECT_EQ(format_duration(Seconds(4.24)), "4.2s");
  EXPECT_EQ(format_duration(Seconds(59.99)), "1m00s");
  EXPECT_EQ(format_duration(Seconds(3725)), "1h02m");
  EXPECT_EQ(format_score(0.25), "0.2500");
  EXPECT_EQ(format_score(2.5e-5), "2.500e-05");
}

}  // namespace
}  // namespace stoker::trainer
