// The kernels that both back ends compile, against formulas written again in double precision.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>

#include "tests/unit/trainer/backend_fixture.hpp"

namespace stoker::trainer {
namespace {

// Enough for several threads and blocks, and a multiple of no vector's width.
constexpr std::size_t kMany = 40'003;
constexpr double kStep = 1e-6;

using Doubles = std::vector<double>;

double logistic(double x) {
  return 1 / (1 + std::exp(-x));
}

Doubles softmax_of(Doubles row) {
  for (double& value : row) value = std::exp(value);
  const double total = std::accumulate(row.begin(), row.end(), 0.0);
  for (double& value : row) value /= total;
  return row;
}

TEST_P(Conformance, ActivatesAndFindsSlopes) {
  using enum ActivationKind;
  const std::vector<std::pair<ActivationKind, double (*)(double)>> formulas{
      {kRelu, [](double x) { return std::max(x, 0.0); }},
      {kLeakyRelu, [](double x) { return std::max(x, 0.25 * x); }},
      {kRelu6, [](double x) { return std::clamp(x, 0.0, 6.0); }},
      {kElu, [](double x) { return x > 0 ? x : 0.25 * (std::exp(x) - 1); }},
      {kSelu, [](double x) { return 1.05070098 * (x > 0 ? x : 1.67326324 * (std::exp(x) - 1)); }},
      {kGelu, [](double x) { return x * std::erfc(-x / std::sqrt(2.0)) / 2; }},
      {kSilu, [](double x) { return x * logistic(x); }},
      {kSigmoid, logistic},
      {kTanh, [](double x) { return 2 * logistic(2 * x) - 1; }},
      {kSoftplus, [](double x) { return std::log(1 + std::exp(x)); }},
      {kSoftsign, [](double x) { return x / (1 + std::abs(x)); }},
      {kExponential, [](double x) { return std::exp(x); }}};
  ASSERT_EQ(formulas.size(), static_cast<std::size_t>(Activate::kLastKind) + 1);
  Floats input = random_floats(kMany, -8, 8);
  input.insert(input.end(), {-200, 80});
  const Floats gradient = random_floats(input.size());
  for (const auto& [kind, formula] : formulas) {
    SCOPED_TRACE(static_cast<int>(kind));
    Floats values;
    Floats slopes;
    for (const double x : input) {
      values.push_back(static_cast<float>(formula(x)));
      const double slope = (formula(x + kStep) - formula(x - kStep)) / (2 * kStep);
      slopes.push_back(static_cast<float>(gradient[slopes.size()] * slope));
    }
    float* output = room_for(input.size());
    float* in_place = upload(gradient);
    backend_->run(Activate{input.size(), kind, 0.25F, upload(input), output});
    backend_->run(
        ActivateBackward{input.size(), kind, 0.25F, upload(input), output, in_place, in_place});
    expect_near(output, values);
    expect_near(in_place, slopes);
  }
}

TEST_P(Conformance, TakesASoftmaxWithoutOverflow) {
  float* output = room_for(6);
  backend_->run(Softmax{2, 3, upload({1000, 1001, 999, -1000, -999, -1001}), output});
  const Doubles row = softmax_of({0, 1, -1});
  Floats expected(row.begin(), row.end());
  expected.insert(expected.end(), row.begin(), row.end());
  expect_near(output, expected);

  backend_->run(Softmax{2, 3, upload({1000, -1000, 1001, -999, 999, -1001}), output, 2});
  expect_near(output,
              {expected[0], expected[0], expected[1], expected[1], expected[2], expected[2]});
}

double reference_loss(const ScoreFormula& formula, Doubles row, const float* targets) {
  const auto width = static_cast<double>(row.size());
  const bool by_class =
      formula.kind == ScoreKind::kCategoricalCrossentropy || takes_class_numbers(formula.kind);
  if (by_class && formula.from_logits) row = softmax_of(row);
  const double total = std::accumulate(row.begin(), row.end(), 0.0);
  if (takes_class_numbers(formula.kind))
    return -std::log(row[static_cast<std::size_t>(*targets)] / total);
  double loss = 0;
  for (std::size_t j = 0; j < row.size(); ++j) {
    const double t = std::lerp(targets[j], by_class ? 1 / width : 0.5, formula.label_smoothing);
    const double p = formula.from_logits && !by_class ? logistic(row[j]) : row[j];
    switch (formula.kind) {
      case ScoreKind::kSquaredError: loss += (p - t) * (p - t) / width; break;
      case ScoreKind::kAbsoluteError: loss += std::abs(p - t) / width; break;
      case ScoreKind::kPercentageError: loss += 100 * std::abs(p / t - 1) / width; break;
      case ScoreKind::kSquaredLogError:
        loss += std::pow(std::log((1 + p) / (1 + t)), 2) / width;
        break;
      case ScoreKind::kHuber: {
        const double near = std::min<double>(std::abs(p - t), formula.delta);
        loss += near * (std::abs(p - t) - near / 2) / width;
        break;
      }
      case ScoreKind::kLogCosh: loss += std::log(std::cosh(p - t)) / width; break;
      case ScoreKind::kCategoricalCrossentropy: loss -= t * std::log(p / total); break;
      default: loss -= (t * std::log(p) + (1 - t) * std::log(1 - p)) / width;
    }
  }
  return loss;
}

TEST_P(Conformance, ScoresLossesAndTheirGradients) {
  using enum ScoreKind;
  constexpr std::size_t kRows = 301;
  constexpr std::size_t kWidth = 5;
  for (const ScoreFormula formula :
       std::vector<ScoreFormula>{{kSquaredError},
                                 {kAbsoluteError},
                                 {kPercentageError},
                                 {kSquaredLogError},
                                 {.kind = kHuber, .delta = 0.25F},
                                 {kLogCosh},
                                 {.kind = kBinaryCrossentropy, .label_smoothing = 0.25F},
                                 {.kind = kCategoricalCrossentropy, .label_smoothing = 0.25F},
                                 {kBinaryCrossentropy},
                                 {kBinaryCrossentropy, true},
                                 {kCategoricalCrossentropy},
                                 {kCategoricalCrossentropy, true},
                                 {kSparseCrossentropy},
                                 {kSparseCrossentropy, true}}) {
    SCOPED_TRACE(testing::Message() << static_cast<int>(formula.kind) << formula.from_logits);
    const bool sparse = takes_class_numbers(formula.kind);
    const Floats predictions = formula.from_logits ? random_floats(kRows * kWidth, -6, 6)
                                                   : random_floats(kRows * kWidth, 0.05F, 0.95F);
    Floats targets = random_floats(sparse ? kRows : kRows * kWidth, 0, 1);
    for (float& target : targets) target = sparse ? std::floor(target * kWidth) : target;

    double loss = 0;
    Floats slopes;
    for (std::size_t row = 0; row < kRows; ++row) {
      const auto loss_after = [&](std::size_t j, double change) {
        Doubles values(&predictions[row * kWidth], &predictions[row * kWidth] + kWidth);
        values[j] += change;
        return reference_loss(formula, values, &targets[sparse ? row : row * kWidth]);
      };
      loss += loss_after(0, 0);
      for (std::size_t j = 0; j < kWidth; ++j) {
        slopes.push_back(
            static_cast<float>(3 * (loss_after(j, kStep) - loss_after(j, -kStep)) / (2 * kStep)));
      }
    }
    float* gradient = room_for(slopes.size());
    float* total = room_for(1);
    backend_->sum(
        ScoreRows{kRows, kWidth, formula, upload(predictions), upload(targets), gradient, 3},
        total);
    expect_near(total, {static_cast<float>(loss)});
    expect_near(gradient, slopes);
  }
}

TEST_P(Conformance, ClipsAProbabilityOfZeroAsKerasDoes) {
  for (const ScoreKind kind :
       {ScoreKind::kBinaryCrossentropy, ScoreKind::kCategoricalCrossentropy}) {
    float* gradient = room_for(2);
    float* total = room_for(1);
    backend_->sum(ScoreRows{1, 2, {kind}, upload({0, 1}), upload({1, 0}), gradient}, total);
    expect_near(total, {-std::log(1e-7F)}, 1e-2F);  // 1 - 1e-7 is no float32
    expect_near(gradient, {0, 0}, 0);
  }
}

TEST_P(Conformance, CountsCorrectPredictions) {
  const float* predictions = upload({0.1F, 0.7F, 0.2F, 0.4F, 0.4F, 0.2F, 0.6F, 0.1F, 0.3F});
  const float* one_hot = upload({0, 1, 0, 1, 0, 0, 0, 0, 1});
  float* totals = room_for(4);
  backend_->sum(ScoreRows{3, 3, {ScoreKind::kCategoricalAccuracy}, predictions, one_hot}, totals);
  backend_->sum(ScoreRows{3, 3, {ScoreKind::kSparseAccuracy}, predictions, upload({1, 1, 99})},
                totals + 1);
  backend_->sum(ScoreRows{3, 3, {ScoreKind::kBinaryAccuracy}, predictions, one_hot}, totals + 2);
  backend_->sum(ScoreRows{9, 1, {ScoreKind::kBinaryAccuracy, false, 0.25F}, predictions, one_hot},
                totals + 3);
  expect_near(totals, {2, 1, 2, 7});
}

TEST_P(Conformance, CountsTopClassesAndPredictionsAboveThresholds) {
  const float* predictions = upload({0.1F, 0.7F, 0.2F, 0.4F, 0.4F, 0.2F, 0.6F, 0.1F, 0.3F});
  const float* one_hot = upload({0, 0, 1, 0, 0, 1, 1, 0, 0});
  float* totals = room_for(6);
  backend_->sum(ScoreRows{3, 3, {.kind = ScoreKind::kTopAccuracy, .top = 2}, predictions, one_hot},
                totals);
  backend_->sum(ScoreRows{3,
                          3,
                          {.kind = ScoreKind::kSparseTopAccuracy, .top = 1},
                          predictions,
                          upload({-1, 1, 1e9F})},
                totals + 1);
  backend_->sum_columns(CountAbove{9, 2, upload({-INFINITY, 0.2F}), predictions, one_hot},
                        totals + 2, totals + 4);
  expect_near(totals, {2, 1, 3, 1, 6, 4}, 0);
}

TEST_P(Conformance, WeighsEachRowByItsClass) {
  const float* class_weights = upload({2, 10});
  float* totals = room_for(2);
  float* gradient = room_for(4);
  backend_->sum(
      ScoreRows{
          4, 1, {}, upload({1, 2, 3, 0}), upload({0, 1, 2, -1}), gradient, 0.5F, class_weights, 2},
      totals);
  backend_->sum(
      ScoreRows{2, 2, {}, upload({0, 0, 2, 2}), upload({0, 1, 1, 0}), nullptr, 1, class_weights, 2},
      totals + 1);
  expect_near(totals, {14, 10}, 0);
  expect_near(gradient, {2, 10, 1, 1}, 0);
}

TEST_P(Conformance, CountsValuesOutsideARange) {
  Floats values(kMany, 2);
  values[0] = NAN;
  values[4095] = -INFINITY;
  values[4096] = 2.5F;
  values[20'000] = 10;
  values[20'001] = -1;
  values[kMany - 1] = INFINITY;
  float* totals = room_for(3);
  backend_->sum(CountOutside{kMany, {}, upload(values)}, totals);
  backend_->sum(CountOutside{kMany, {0, 9}, upload(values)}, totals + 1);
  backend_->sum(CountOutside{kMany, {0, 9, true}, upload(values)}, totals + 2);
  expect_near(totals, {3, 5, 6}, 0);
}

template <typename Stored>
Floats raw_bytes(std::initializer_list<Stored> values) {
  Floats bytes(2 * values.size());
  std::memcpy(bytes.data(), values.begin(), values.size() * sizeof(Stored));
  return bytes;
}

TEST_P(Conformance, ConvertsEveryTypeToFloat) {
  const auto expect_conversion = [&](DType dtype, const Floats& bytes, const Floats& expected) {
    float* output = room_for(expected.size());
    backend_->run(ConvertToFloat{expected.size(), dtype, upload(bytes), output});
    EXPECT_EQ(download(output, expected.size()), expected) << dtype_name(dtype);
  };
  expect_conversion(DType::kBool, raw_bytes<std::uint8_t>({0, 1, 2}), {0, 1, 1});
  expect_conversion(DType::kInt8, raw_bytes<std::int8_t>({-128, 127}), {-128, 127});
  expect_conversion(DType::kUInt8, raw_bytes<std::uint8_t>({0, 255}), {0, 255});
  expect_conversion(DType::kInt16, raw_bytes<std::int16_t>({-32768, 5}), {-32768, 5});
  expect_conversion(DType::kUInt16, raw_bytes<std::uint16_t>({65535, 5}), {65535, 5});
  expect_conversion(DType::kInt32, raw_bytes<std::int32_t>({INT32_MIN, 5}), {-0x1p31F, 5});
  expect_conversion(DType::kUInt32, raw_bytes<std::uint32_t>({UINT32_MAX, 5}), {0x1p32F, 5});
  expect_conversion(DType::kInt64, raw_bytes<std::int64_t>({INT64_MIN, 5}), {-0x1p63F, 5});
  expect_conversion(DType::kUInt64, raw_bytes<std::uint64_t>({UINT64_MAX, 5}), {0x1p64F, 5});
  expect_conversion(DType::kFloat16,
                    raw_bytes<std::uint16_t>({0, 1, 0x0400, 0x3c00, 0xc100, 0x7bff, 0xfc00}),
                    {0, 0x1p-24F, 0x1p-14F, 1, -2.5F, 65504, -INFINITY});
  expect_conversion(DType::kFloat32, {0.1F, -3}, {0.1F, -3});
  expect_conversion(DType::kFloat64, raw_bytes<double>({0.1, -3}), {0.1F, -3});
  EXPECT_TRUE(std::isnan(half_to_float(0x7e00)));
}

TEST_P(Conformance, AddsArraysAndBiases) {
  float* values = upload({1, 2, 3, 4});
  backend_->run(AddTo{4, upload({10, -20, 30, -40}), values});
  expect_near(values, {11, -18, 33, -36}, 0);
  backend_->run(AddBias{4, 2, upload({1, 20}), false, values});
  expect_near(values, {12, 2, 34, -16}, 0);
  backend_->run(AddBias{4, 2, nullptr, true, values});
  expect_near(values, {12, 2, 34, 0}, 0);
}

TEST_P(Conformance, Transposes) {
  float* output = room_for(6);
  backend_->run(Transpose{6, 3, upload({1, 2, 3, 4, 5, 6}), output});
  expect_near(output, {1, 4, 2, 5, 3, 6}, 0);
}

TEST_P(Conformance, PadsAndCropsImages) {
  const Floats images{1, 2, 3, 4};
  float* padded = room_for(24);
  float* cropped = room_for(4);
  backend_->run(Reframe{24, {1, 2}, {3, 4}, 1, 2, upload(images), padded});
  backend_->run(Reframe{4, {3, 4}, {1, 2}, -1, -2, padded, cropped});
  expect_near(padded, {0, 0, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 3, 4, 0, 0, 0, 0}, 0);
  expect_near(cropped, images, 0);
}

TEST_P(Conformance, SumsColumns) {
  for (const auto& [rows, width] :
       {std::pair(1U, 1U), {5003U, 9U}, {3U, 4099U}, {600U, 300U}, {70U, 32U}}) {
    const Floats values = random_floats(std::size_t{rows} * width);
    Floats sums(width);
    Floats squares(width);
    for (std::size_t i = 0; i < values.size(); ++i) {
      sums[i % width] += values[i];
      squares[i % width] += values[i] * values[i];
    }
    float* firsts = room_for(width);
    float* seconds = room_for(width);
    backend_->sum_columns(ColumnMoments{rows, width, upload(Floats(width)), upload(values)},
                          room_for(width), seconds);
    backend_->sum_columns(ColumnValues{rows, width, upload(values)}, firsts, nullptr);
    expect_near(firsts, sums, 1e-4F);
    expect_near(seconds, squares, 1e-4F);
  }
}

}  // namespace
}  // namespace stoker::trainer
