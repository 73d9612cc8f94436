#include "trainer/keras/optimizers.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "trainer/keras/options.hpp"
#include "trainer/keras/schedules.hpp"

namespace stoker::trainer {
namespace {

using enum OptimizerSettings::Kind;
using Clipping = OptimizerSettings::Clipping;

struct OptimizerClass {
  OptimizerSettings::Kind kind;
  std::string_view class_name;
  std::string_view name;
  double learning_rate;
  double weight_decay = 0;
};

constexpr auto kOptimizers = std::to_array<OptimizerClass>({
    {kSgd, "SGD", "sgd", 0.01},
    {kRmsProp, "RMSprop", "rmsprop", 0.001},
    {kAdam, "Adam", "adam", 0.001},
    {kAdamW, "AdamW", "adamw", 0.001, 0.004},
});

constexpr std::array<std::pair<Clipping, std::string_view>, 3> kClippings{{
    {Clipping::kEachNorm, "clipnorm"},
    {Clipping::kGlobalNorm, "global_clipnorm"},
    {Clipping::kValue, "clipvalue"},
}};

const OptimizerClass& optimizer_class(const JsonValue& value, const std::string& name) {
  std::vector<std::string> names;
  for (const OptimizerClass& candidate : kOptimizers) {
    if (same_keras_name(name, candidate.name)) return candidate;
    names.emplace_back(candidate.name);
  }
  refuse_unimplemented(value, "optimizer", name, names);
}

const OptimizerClass& optimizer_class(OptimizerSettings::Kind kind) {
  return *std::ranges::find(kOptimizers, kind, &OptimizerClass::kind);
}

// As in Keras, a limit of 0 is none.
void parse_clipping(KerasOptions& options, OptimizerSettings& into) {
  for (const auto& [clipping, key] : kClippings) {
    if (options.number_from(key, 0, 0) == 0) continue;
    if (into.clipping != Clipping::kNone) {
      throw SpecError(R"(the optimizer has more than one of "clipnorm", "global_clipnorm" and )"
                      R"("clipvalue". Keep one.)");
    }
    into.clipping = clipping;
    into.clip_to = options.positive(key, 0);
  }
}

void parse_own_options(KerasOptions& options, OptimizerSettings& into) {
  if (into.is_adam()) {
    into.beta_1 = options.fraction("beta_1", into.beta_1);
    into.beta_2 = options.fraction("beta_2", into.beta_2);
    into.amsgrad = options.boolean("amsgrad", false);
  } else {
    into.momentum = options.number_from("momentum", 0, 0, 1);
  }
  if (into.kind == kSgd) {
    into.nesterov = options.boolean("nesterov", false);
  } else {
    into.epsilon = options.positive("epsilon", into.epsilon);
  }
  if (into.kind == kRmsProp) {
    into.rho = options.number_from("rho", into.rho, 0, 1);
    into.centered = options.boolean("centered", false);
  }
}

}  // namespace

OptimizerSettings parse_optimizer(const JsonValue& value) {
  KerasObject object = read_keras_object(value, "optimizer");
  KerasOptions& options = object.options;
  const OptimizerClass& chosen = optimizer_class(value, object.name);
  OptimizerSettings settings{chosen.kind};
  if (const auto rate = options.find("learning_rate"); rate && rate->is_object()) {
    settings.schedule = parse_schedule(*rate);
  } else {
    settings.learning_rate = options.number_from("learning_rate", chosen.learning_rate, 0);
  }
  settings.weight_decay = options.number_from("weight_decay", chosen.weight_decay, 0);
  parse_clipping(options, settings);
  parse_own_options(options, settings);
  options.require_default("use_ema", "false");
  options.skip("ema_momentum");  // idle without "use_ema"
  options.skip("name");
  options.finish();
  return settings;
}

Json optimizer_json(const OptimizerSettings& settings) {
  const OptimizerClass& chosen = optimizer_class(settings.kind);
  Json config{{"name", chosen.name}, {"learning_rate", settings.learning_rate}};
  if (settings.schedule) config["learning_rate"] = Json::parse(settings.schedule->json);
  if (settings.is_adam()) {
    config["beta_1"] = settings.beta_1;
    config["beta_2"] = settings.beta_2;
    config["amsgrad"] = settings.amsgrad;
  } else {
    config["momentum"] = settings.momentum;
  }
  if (settings.kind == kSgd) {
    config["nesterov"] = settings.nesterov;
  } else {
    config["epsilon"] = settings.epsilon;
  }
  if (settings.kind == kRmsProp) {
    config["rho"] = settings.rho;
    config["centered"] = settings.centered;
  }
  if (settings.weight_decay != 0 || settings.kind == kAdamW) {
    config["weight_decay"] = settings.weight_decay;
  }
  for (const auto& [clipping, key] : kClippings) {
    if (settings.clipping == clipping) config[std::string(key)] = settings.clip_to;
  }
  return keras_object_json("keras.optimizers", chosen.class_name, config);
}

std::string optimizer_state_text(const OptimizerSettings& settings) {
  if (settings.is_adam()) return settings.amsgrad ? "Adam with amsgrad" : "Adam";
  return fmt::format("{}{}{}", settings.centered ? "centered " : "",
                     optimizer_class(settings.kind).class_name,
                     settings.momentum != 0 ? " with momentum" : "");
}

}  // namespace stoker::trainer
