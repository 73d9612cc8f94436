#include "trainer/keras/initializers.hpp"

#include <array>

#include "trainer/keras/options.hpp"

namespace stoker::trainer {
namespace {

using enum Initializer::Distribution;
using enum Initializer::Fan;

Initializer parse_variance_scaling(KerasOptions& options) {
  const auto scale = options.find("scale");
  if (scale && scale->number() <= 0) scale->refuse("a number above 0");
  Initializer::Fan fan = kIn;
  if (const auto mode = options.find("mode"); mode && !mode->is_text("fan_in")) {
    if (!mode->is_text("fan_out") && !mode->is_text("fan_avg")) {
      mode->refuse(R"("fan_in", "fan_out" or "fan_avg")");
    }
    fan = mode->is_text("fan_out") ? kOut : kAverage;
  }
  Initializer::Distribution distribution = kTruncatedNormal;
  if (const auto name = options.find("distribution")) {
    if (name->is_text("uniform")) {
      distribution = kUniform;
    } else if (name->is_text("untruncated_normal")) {
      distribution = kNormal;
    } else if (!name->is_text("truncated_normal") && !name->is_text("normal")) {
      name->refuse(R"("truncated_normal", "untruncated_normal" or "uniform")");
    }
  }
  return Initializer::variance_scaling(scale ? scale->number() : 1, fan, distribution);
}

Initializer parse_uniform(KerasOptions& options) {
  const double least = options.number("minval", -0.05);
  const double most = options.number("maxval", 0.05);
  return {kUniform, (least + most) / 2, (most - least) / 2};
}

template <Initializer::Distribution kDistribution>
Initializer parse_normal(KerasOptions& options) {
  return {kDistribution, options.number("mean", 0), options.number("stddev", 0.05)};
}

template <int kScale, Initializer::Fan kFan, Initializer::Distribution kDistribution>
Initializer scaled(KerasOptions& /*options*/) {
  return Initializer::variance_scaling(kScale, kFan, kDistribution);
}

struct InitializerClass {
  std::string_view name;
  Initializer (*parse)(KerasOptions&);
};

constexpr auto kClasses = std::to_array<InitializerClass>({
    {"glorot_uniform", scaled<1, kAverage, kUniform>},
    {"glorot_normal", scaled<1, kAverage, kTruncatedNormal>},
    {"he_uniform", scaled<2, kIn, kUniform>},
    {"he_normal", scaled<2, kIn, kTruncatedNormal>},
    {"lecun_uniform", scaled<1, kIn, kUniform>},
    {"lecun_normal", scaled<1, kIn, kTruncatedNormal>},
    {"variance_scaling", parse_variance_scaling},
    {"random_uniform", parse_uniform},
    {"uniform", parse_uniform},
    {"random_normal", parse_normal<kNormal>},
    {"normal", parse_normal<kNormal>},
    {"truncated_normal", parse_normal<kTruncatedNormal>},
    {"orthogonal",
     [](KerasOptions& options) { return Initializer{kOrthogonal, 0, options.number("gain", 1)}; }},
    {"identity",
     [](KerasOptions& options) { return Initializer{kIdentity, 0, options.number("gain", 1)}; }},
    {"zeros", [](KerasOptions&) { return Initializer{}; }},
    {"ones", [](KerasOptions&) { return Initializer{kConstant, 1}; }},
    {"constant",
     [](KerasOptions& options) {
       if (const auto value = options.find("value"); value && !value->is_number()) {
         value->refuse("a number (for an array, start from a .keras file of the built model)");
       }
       return Initializer{kConstant, options.number("value", 0)};
     }},
});

}  // namespace

Initializer parse_initializer(const JsonValue& value) {
  // The saved model repeats this value, and Keras doesn't read the short form with "name".
  if (value.is_object()) value.at("class_name");
  KerasObject object = read_keras_object(value, "initializer");
  std::vector<std::string> names;
  for (const InitializerClass& candidate : kClasses) {
    names.emplace_back(candidate.name);
    if (!same_keras_name(candidate.name, object.name)) continue;
    Initializer initializer = candidate.parse(object.options);
    if (const auto seed = object.options.find("seed")) initializer.seed = seed->whole_number();
    object.options.finish();
    return initializer;
  }
  refuse_unimplemented(value, "initializer", object.name, names);
}

Initializer glorot_uniform() {
  return Initializer::variance_scaling(1, kAverage, kUniform);
}

Regularizer parse_regularizer(const JsonValue& value) {
  if (value.is_object()) value.at("class_name");  // as for an initializer
  KerasObject object = read_keras_object(value, "regularizer");
  const auto factor = [&](std::string_view key, double fallback) {
    return static_cast<float>(object.options.number_from(key, fallback, 0));
  };
  Regularizer regularizer;
  if (same_keras_name(object.name, "l1")) {
    regularizer.l1 = factor("l1", 0.01);
  } else if (same_keras_name(object.name, "l2")) {
    regularizer.l2 = factor("l2", 0.01);
  } else if (same_keras_name(object.name, "l1_l2")) {
    regularizer = {factor("l1", 0), factor("l2", 0)};
  } else {
    refuse_unimplemented(value, "regularizer", object.name,
                         std::vector<std::string>{"l1", "l2", "l1_l2"});
  }
  object.options.finish();
  return regularizer;
}

}  // namespace stoker::trainer
