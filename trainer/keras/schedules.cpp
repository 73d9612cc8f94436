#include "trainer/keras/schedules.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>

#include "trainer/keras/options.hpp"

namespace stoker::trainer {
namespace {

using RateAfter = std::function<double(double steps)>;

double required_number(KerasOptions& options, std::string_view key) {
  return options.number_from(key, options.at(key).number(), 0);
}

// What all but the piecewise schedule have.
struct Decay {
  explicit Decay(KerasOptions& options)
      : first_rate(required_number(options, "initial_learning_rate")),
        steps(options.positive("decay_steps", options.at("decay_steps").number())) {}

  double first_rate;
  double steps;
};

template <bool kExponential>
RateAfter parse_steady_decay(KerasOptions& options) {
  const Decay decay(options);
  const double rate = required_number(options, "decay_rate");
  const bool staircase = options.boolean("staircase", false);
  return [=](double steps) {
    const double periods = staircase ? std::floor(steps / decay.steps) : steps / decay.steps;
    return decay.first_rate * (kExponential ? std::pow(rate, periods) : 1 / (1 + rate * periods));
  };
}

RateAfter parse_polynomial_decay(KerasOptions& options) {
  const Decay decay(options);
  const double last_rate = options.number_from("end_learning_rate", 0.0001, 0);
  const double power = options.number_from("power", 1, 0);
  const bool cycle = options.boolean("cycle", false);
  return [=](double steps) {
    const double length = decay.steps * (cycle ? std::max(1.0, std::ceil(steps / decay.steps)) : 1);
    const double left = 1 - std::min(steps / length, 1.0);
    return last_rate + (decay.first_rate - last_rate) * std::pow(left, power);
  };
}

RateAfter parse_cosine_decay(KerasOptions& options) {
  const Decay decay(options);
  const double least_share = options.number_from("alpha", 0, 0);
  const double peak = options.number_from("warmup_target", decay.first_rate, 0);
  const double given_warmup = options.number_from("warmup_steps", 0, 0);
  const double warmup = options.find("warmup_target") ? given_warmup : 0;
  return [=](double steps) {
    if (steps < warmup) return std::lerp(decay.first_rate, peak, steps / warmup);
    const double done = std::min((steps - warmup) / decay.steps, 1.0);
    return peak * std::lerp(least_share, 1.0, (1 + std::cos(std::numbers::pi * done)) / 2);
  };
}

RateAfter parse_piecewise_decay(KerasOptions& options) {
  std::vector<double> boundaries;
  std::vector<double> rates;
  for (const JsonValue& item : options.at("boundaries").items())
    boundaries.push_back(item.number());
  for (const JsonValue& item : options.at("values").items()) {
    if (item.number() < 0) item.refuse("0 or more");
    rates.push_back(item.number());
  }
  if (boundaries.empty() || !std::ranges::is_sorted(boundaries)) {
    options.at("boundaries").refuse("a rising list of steps");
  }
  if (rates.size() != boundaries.size() + 1) {
    options.at("values").refuse(R"(one longer than "boundaries")");
  }
  return [=](double steps) {
    return rates[std::ranges::lower_bound(boundaries, steps) - boundaries.begin()];
  };
}

struct ScheduleClass {
  std::string_view name;
  RateAfter (*parse)(KerasOptions&);
};

constexpr auto kSchedules = std::to_array<ScheduleClass>({
    {"CosineDecay", parse_cosine_decay},
    {"ExponentialDecay", parse_steady_decay<true>},
    {"InverseTimeDecay", parse_steady_decay<false>},
    {"PiecewiseConstantDecay", parse_piecewise_decay},
    {"PolynomialDecay", parse_polynomial_decay},
});

}  // namespace

LearningRateSchedule parse_schedule(const JsonValue& value) {
  KerasObject object = read_keras_object(value, "schedule");
  std::vector<std::string> names;
  for (const ScheduleClass& candidate : kSchedules) {
    names.emplace_back(candidate.name);
    if (!same_keras_name(candidate.name, object.name)) continue;
    RateAfter rate_after = candidate.parse(object.options);
    object.options.skip("name");
    object.options.finish();
    const Json config = object.is_class ? value.at("config").json() : value.json();
    return {std::move(rate_after),
            dump_json(keras_object_json("keras.optimizers.schedules", candidate.name, config))};
  }
  refuse_unimplemented(value, "schedule", object.name, names);
}

}  // namespace stoker::trainer
