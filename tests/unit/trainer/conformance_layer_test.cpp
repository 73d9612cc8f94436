// Batch normalisation, recurrences and dropout. The references are forward passes in double
// precision, and their gradients are finite differences of those.
#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>

#include "tests/unit/trainer/backend_fixture.hpp"
#include "trainer/model/elementwise.hpp"
#include "trainer/model/normalization.hpp"
#include "trainer/model/recurrence.hpp"

namespace stoker::trainer {
namespace {

using Values = std::vector<double>;
using Reference = std::function<Values(const std::vector<Values>& operands)>;

Floats narrowed(const Values& values) {
  return {values.begin(), values.end()};
}

std::vector<Values> widened(const std::vector<Floats>& operands) {
  std::vector<Values> wide;
  wide.reserve(operands.size());
  for (const Floats& operand : operands) wide.emplace_back(operand.begin(), operand.end());
  return wide;
}

// Checks some forty values of the gradient of `reference`'s dot product with `pull`.
void expect_gradient(const Floats& actual, const Reference& reference, std::vector<Values> operands,
                     std::size_t operand, const Floats& pull) {
  constexpr double kNudge = 1e-6;
  ASSERT_TRUE(std::ranges::all_of(actual, [](float x) { return std::isfinite(x); }));
  for (std::size_t i = 0; i < actual.size(); i += actual.size() / 80 * 2 + 1) {
    const auto loss_after = [&](double change) {
      operands[operand][i] += change;
      const Values output = reference(operands);
      return std::inner_product(output.begin(), output.end(), pull.begin(), 0.0);
    };
    const double above = loss_after(kNudge);
    const double slope = (above - loss_after(-2 * kNudge)) / (2 * kNudge);
    operands[operand][i] += kNudge;
    ASSERT_NEAR(actual[i], slope, 1e-4 * (1 + std::abs(slope))) << operand << " at " << i;
  }
}

struct Moments {
  Values means;
  Values variances;
};

Moments moments_of(const Values& input, std::size_t channels) {
  const double share = static_cast<double>(channels) / static_cast<double>(input.size());
  Moments moments{Values(channels), Values(channels)};
  for (std::size_t i = 0; i < input.size(); ++i) moments.means[i % channels] += input[i] * share;
  for (std::size_t i = 0; i < input.size(); ++i) {
    const double distance = input[i] - moments.means[i % channels];
    moments.variances[i % channels] += distance * distance * share;
  }
  return moments;
}

// The operands are the input, the scales and the offsets.
Values normalized(const std::vector<Values>& operands, const Moments& by, double epsilon) {
  Values output = operands[0];
  for (std::size_t i = 0; i < output.size(); ++i) {
    const std::size_t c = i % by.means.size();
    output[i] = (output[i] - by.means[c]) / std::sqrt(by.variances[c] + epsilon) * operands[1][c] +
                operands[2][c];
  }
  return output;
}

double logistic_of(double x) {
  return 1 / (1 + std::exp(-x));
}

// Adds `row` times `matrix` to a row of the bias.
Values affine(const double* row, const Values& matrix, const double* bias, std::size_t columns) {
  Values sums(bias, bias + columns);
  for (std::size_t i = 0; i < matrix.size(); ++i) sums[i % columns] += row[i / columns] * matrix[i];
  return sums;
}

// The operands are (samples, steps, width), the kernel, the recurrent kernel and perhaps the bias.
Values recur(const RecurrenceSettings& settings, const std::vector<Values>& operands) {
  const RecurrenceShape& shape = settings.shape;
  const std::size_t units = shape.units;
  const std::size_t columns = shape.gate_floats();
  Values bias = settings.has_bias ? operands[3] : Values();
  bias.resize(2 * columns);
  const auto bend = [&](double x) {
    if (shape.activation == CellActivation::kTanh) return std::tanh(x);
    return shape.activation == CellActivation::kRelu ? std::max(x, 0.0) : x;
  };
  Values output;
  for (std::size_t sample = 0; sample < shape.samples; ++sample) {
    std::vector<Values> states;
    Values state(units);
    Values memory(units);
    for (std::size_t turn = 0; turn < shape.steps; ++turn) {
      const std::size_t step = settings.read_backwards ? shape.steps - 1 - turn : turn;
      const double* input = &operands[0][(sample * shape.steps + step) * shape.width];
      const Values x = affine(input, operands[1], bias.data(), columns);
      const Values h = affine(state.data(), operands[2], &bias[columns], columns);
      for (std::size_t u = 0; u < units; ++u) {
        const auto sum = [&](std::size_t gate) {
          return x[gate * units + u] + h[gate * units + u];
        };
        if (shape.cell == CellKind::kLstm) {
          memory[u] = logistic_of(sum(1)) * memory[u] + logistic_of(sum(0)) * bend(sum(2));
          state[u] = logistic_of(sum(3)) * bend(memory[u]);
        } else {
          const double fresh = bend(x[2 * units + u] + logistic_of(sum(1)) * h[2 * units + u]);
          state[u] = std::lerp(fresh, state[u], logistic_of(sum(0)));
        }
      }
      states.insert(settings.write_backwards ? states.begin() : states.end(), state);
    }
    if (!settings.return_sequences) states = {state};
    for (const Values& one : states) output.insert(output.end(), one.begin(), one.end());
  }
  return output;
}

class LayerConformance : public Conformance {
 protected:
  // Twice, since the second pass must not build on the first. Returns the call.
  Call expect_as(const Reference& reference, Operation& operation,
                 const std::vector<Floats>& operands, const std::vector<bool>& wanted,
                 const std::vector<float*>& updated = {}) {
    const Floats expected = narrowed(reference(widened(operands)));
    const Floats pull = random_floats(expected.size());
    Call call{.updated = updated, .training = TrainingStep{}, .output = room_for(expected.size())};
    for (std::size_t i = 0; i < operands.size(); ++i) {
      call.inputs.push_back(upload(operands[i]));
      call.input_gradients.push_back(wanted[i] ? room_for(operands[i].size()) : nullptr);
    }
    call.scratch = room_for(operation.scratch_floats() + 1);
    for (int pass = 0; pass < 2; ++pass) {
      operation.forward(call);
      call.output_gradient = upload(pull);
      operation.backward(call);
    }
    expect_near(call.output, expected, 5e-5F);
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (!wanted[i]) continue;
      expect_gradient(download(call.input_gradients[i], operands[i].size()), reference,
                      widened(operands), i, pull);
    }
    return call;
  }
};

TEST_P(LayerConformance, NormalizesByTheBatchAndTracksItsStatistics) {
  constexpr float kEpsilon = 0.01F;
  for (const NormalizationShape& shape : std::vector<NormalizationShape>{{3, 10, 16, kEpsilon},
                                                                         {7, 1, 5, kEpsilon},
                                                                         {2, 700, 1, kEpsilon},
                                                                         {2, 1, 35, kEpsilon},
                                                                         {1, 1, 3, kEpsilon}}) {
    SCOPED_TRACE(shape.channels);
    const std::size_t channels = shape.channels;
    const std::vector<Floats> operands{random_floats(shape.rows() * channels, 2, 5),
                                       random_floats(channels), random_floats(channels)};
    const auto operation =
        normalization_operation({shape, 0.5, true, true})(*backend_, shape.samples);
    const std::vector<float*> moving{upload(Floats(channels, 4)), upload(Floats(channels, 8))};
    const Reference by_batch = [&](const std::vector<Values>& values) {
      return normalized(values, moments_of(values[0], channels), kEpsilon);
    };
    Call call = expect_as(by_batch, *operation, operands, {channels != 5, true, true}, moving);

    Moments tracked = moments_of(widened(operands)[0], channels);
    for (double& mean : tracked.means) mean = 1 + 0.75 * mean;
    for (double& variance : tracked.variances) variance = 2 + 0.75 * variance;
    call.training.reset();
    operation->forward(call);
    const Reference by_moving = [&](const std::vector<Values>& values) {
      return normalized(values, tracked, kEpsilon);
    };
    expect_near(call.output, narrowed(by_moving(widened(operands))));

    const auto frozen =
        normalization_operation({shape, 0.5, true, true, true})(*backend_, shape.samples);
    expect_as(by_moving, *frozen, operands, {true, false, false}, moving);
    expect_near(moving[0], narrowed(tracked.means));
    expect_near(moving[1], narrowed(tracked.variances));
  }
}

// The mean of the squares would have no digits left for this variance.
TEST_P(LayerConformance, NormalizesManyValuesFarFromZero) {
  constexpr NormalizationShape kShape{50, 200, 9, 1e-3F};
  const std::vector<Floats> operands{random_floats(kShape.rows() * 9, 999, 1001), Floats(9, 1),
                                     Floats(9, 0)};
  float* output = room_for(operands[0].size());
  make_normalization(*backend_, kShape)
      ->forward(upload(operands[0]), upload(operands[1]), upload(operands[2]),
                {room_for(9), room_for(9)}, output);
  const std::vector<Values> wide = widened(operands);
  expect_near(output, narrowed(normalized(wide, moments_of(wide[0], 9), 1e-3)), 1e-3F);
}

TEST_P(LayerConformance, RunsCellsForwardAndBackward) {
  using enum CellActivation;
  // {{samples, steps, width, units}, bias, sequences, reads backwards, writes backwards}
  const std::vector<RecurrenceSettings> cases{{{3, 4, 2, 5}, true, true},
                                              {{2, 3, 3, 17}, true, false},
                                              {{1, 5, 1, 1}, false, true, true},
                                              {{2, 1, 4, 3}, true, true},
                                              {{3, 3, 2, 4}, true, true, true, true},
                                              {{2, 3, 2, 4, {}, kRelu}, true, true},
                                              {{2, 3, 2, 4, {}, kLinear}, true, false, true}};
  for (std::size_t i = 0; i < 2 * cases.size(); ++i) {
    SCOPED_TRACE(i);
    RecurrenceSettings settings = cases[i / 2];
    RecurrenceShape& shape = settings.shape;
    shape.cell = i % 2 == 0 ? CellKind::kLstm : CellKind::kGru;
    std::vector<Floats> operands{random_floats(shape.samples * shape.steps * shape.width),
                                 random_floats(shape.width * shape.gate_floats()),
                                 random_floats(shape.units * shape.gate_floats(), -0.5F, 0.5F)};
    if (settings.has_bias)
      operands.push_back(random_floats(shape.bias_rows() * shape.gate_floats()));
    const bool is_first_layer = i / 2 == 1;
    const bool learns = i / 2 != 4;
    expect_as([&](const std::vector<Values>& values) { return recur(settings, values); },
              *recurrent_operation(settings)(*backend_, shape.samples), operands,
              {!is_first_layer, learns, learns, learns});
  }
}

TEST_P(LayerConformance, MovesGatesToWhereCudnnHasThemAndBack) {
  const Floats kernel{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};  // two rows of three gates of two
  float* space = upload(Floats(13));
  float* back = room_for(12);
  backend_->run(MoveGates{2, 6, 2, {5, 0, 9}, true, upload(kernel), space});
  backend_->run(MoveGates{2, 6, 2, {5, 0, 9}, false, space, back});
  expect_near(space, {3, 9, 4, 10, 0, 1, 7, 2, 8, 5, 11, 6, 12}, 0);
  expect_near(back, kernel, 0);
}

TEST_P(LayerConformance, BendsRescalesAndAdds) {
  const Floats input = random_floats(114, -2, 2);  // two samples of three rows of 19
  const auto each = [](const std::function<double(const std::vector<Values>&, std::size_t)>& rule) {
    return [=](const std::vector<Values>& values) {
      Values output(values[0].size());
      for (std::size_t i = 0; i < output.size(); ++i) output[i] = rule(values, i);
      return output;
    };
  };
  expect_as(each([](const auto& v, std::size_t i) {
              return v[0][i] > 0.5 ? std::min(v[0][i], 1.5) : 0.25 * (v[0][i] - 0.5);
            }),
            *rectifier_operation({0.25F, 0.5F, 1.5F}, 57)(*backend_, 2), {input}, {true});
  expect_as(
      each([](const auto& v, std::size_t i) { return v[0][i] * (v[0][i] > 0 ? 1 : v[1][i % 19]); }),
      *prelu_operation(3, 19)(*backend_, 2), {input, random_floats(19)}, {true, true});
  expect_as(
      each([](const auto& v, std::size_t i) { return i % 2 ? 4 - v[0][i] : 2 * v[0][i] + 3; }),
      *rescaling_operation({2, -1}, {3, 4})(*backend_, 57), {input}, {true});
  expect_as(each([](const auto& v, std::size_t i) { return 2 * v[0][i] - v[1][i] + 3 * v[2][i]; }),
            *weighted_sum_operation(57, {2, -1, 3})(*backend_, 2),
            {input, random_floats(114), random_floats(114)}, {true, false, true});
}

TEST_P(LayerConformance, DropsByAMaskThatOnlyTheSeedTheLayerAndTheStepFix) {
  constexpr std::size_t kWidth = 10'001;
  constexpr std::size_t kCount = 4 * kWidth;
  const float* ones = upload(Floats(kCount, 1));
  const auto mask = [&](const DropoutSettings& settings, std::optional<TrainingStep> step) {
    const auto operation = dropout_operation(settings)(*backend_, 4 / settings.rows);
    const Call call{
        {ones}, {}, step, room_for(kCount), {room_for(kCount)}, upload(Floats(kCount, 1))};
    operation->forward(call);
    if (step) {
      operation->backward(call);
      EXPECT_EQ(download(call.input_gradients[0], kCount), download(call.output, kCount));
    }
    return download(call.output, kCount);
  };
  const Floats first = mask({0.75, 1, kWidth, 0}, {{1, 2}});
  const auto share_kept_in_both = [&](const Floats& other, std::size_t shift = 0) {
    double both = 0;
    for (std::size_t i = 0; i < kCount; ++i) both += first[i] * other[(i + shift) % kCount] / 16;
    return both / kCount;
  };
  EXPECT_EQ(std::ranges::count(first, 0.0F) + std::ranges::count(first, 4.0F), kCount);
  EXPECT_NEAR(share_kept_in_both(first), 0.25, 0.01);
  for (const std::size_t shift : {std::size_t{1}, std::size_t{16}, kWidth}) {
    EXPECT_NEAR(share_kept_in_both(first, shift), 0.0625, 0.005);
  }
  EXPECT_NEAR(share_kept_in_both(mask({0.75, 1, kWidth, 1}, {{1, 2}})), 0.0625, 0.005);
  EXPECT_NEAR(share_kept_in_both(mask({0.75, 1, kWidth, 0}, {{2, 2}})), 0.0625, 0.005);
  EXPECT_NEAR(share_kept_in_both(mask({0.75, 1, kWidth, 0}, {{1, 3}})), 0.0625, 0.005);
  EXPECT_EQ(mask({0.75, 1, kWidth, 0, 1}, {{9, 2}}), first);
  EXPECT_EQ(mask({0.75, 1, kWidth, 0}, std::nullopt), Floats(kCount, 1));

  const Floats spatial = mask({0.75, 2, kWidth, 0}, {{1, 2}});
  const auto row = [&](std::size_t i) {
    return Floats(&spatial[i * kWidth], &spatial[i * kWidth] + kWidth);
  };
  EXPECT_EQ(row(0), row(1));
  EXPECT_NE(row(1), row(2));
  EXPECT_EQ(row(2), row(3));
}

INSTANTIATE_TEST_SUITE_P(Backends, LayerConformance, testing::Values("cpu", "cuda"),
                         [](const auto& instance) { return instance.param; });

}  // namespace
}  // namespace stoker::trainer
