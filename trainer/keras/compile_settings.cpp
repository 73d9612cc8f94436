#include "trainer/keras/compile_settings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cfloat>

#include "common/error.hpp"
#include "common/text.hpp"
#include "trainer/keras/options.hpp"

namespace stoker::trainer {
namespace {

using enum ScoreKind;

struct ScoreClass {
  ScoreKind kind;
  std::string_view class_name;
  std::string_view name;
  std::string_view short_name;
};

constexpr std::array<ScoreClass, 8> kScores{{
    {kSquaredError, "MeanSquaredError", "mean_squared_error", "mse"},
    {kAbsoluteError, "MeanAbsoluteError", "mean_absolute_error", "mae"},
    {kBinaryCrossentropy, "BinaryCrossentropy", "binary_crossentropy", "bce"},
    {kCategoricalCrossentropy, "CategoricalCrossentropy", "categorical_crossentropy"},
    {kSparseCrossentropy, "SparseCategoricalCrossentropy", "sparse_categorical_crossentropy"},
    {kBinaryAccuracy, "BinaryAccuracy", "binary_accuracy"},
    {kCategoricalAccuracy, "CategoricalAccuracy", "categorical_accuracy"},
    {kSparseAccuracy, "SparseCategoricalAccuracy", "sparse_categorical_accuracy"},
}};

const ScoreClass& score_class(const JsonValue& value, const std::string& name, bool is_loss) {
  std::vector<std::string> names;
  if (!is_loss) names.emplace_back("accuracy");
  for (const ScoreClass& score : kScores) {
    if (is_loss && is_accuracy(score.kind)) continue;
    if (same_keras_name(name, score.name)) return score;
    if (!score.short_name.empty() && same_keras_name(name, score.short_name)) return score;
    names.emplace_back(score.name);
  }
  refuse_unimplemented(value, is_loss ? "loss" : "metric", name, names);
}

Measure parse_measure(const JsonValue& value, bool is_loss) {
  auto [name, is_class, options] = read_keras_object(value, is_loss ? "loss" : "metric");
  const ScoreClass& score = score_class(value, name, is_loss);
  Measure measure{is_class ? std::string(score.name) : name, {score.kind}};
  if (const auto own_name = options.find("name")) measure.name = own_name->text();
  options.require_float32();
  if (is_loss) options.require_default("reduction", R"("sum_over_batch_size")");
  if (score.name.ends_with("crossentropy")) {
    measure.formula.from_logits = options.boolean("from_logits", false);
    options.require_default("label_smoothing", "0");
    options.require_default("axis", "-1");
  }
  if (score.kind == kBinaryAccuracy) {
    measure.formula.threshold = static_cast<float>(options.number("threshold", 0.5));
  }
  options.finish();
  return measure;
}

Measure parse_metric(const JsonValue& value, const Measure& loss) {
  const bool class_numbers = takes_class_numbers(loss.formula.kind);
  if (value.is_text("accuracy") || value.is_text("acc")) {
    return {value.text(), {class_numbers ? kSparseAccuracy : kCategoricalAccuracy}, true};
  }
  Measure metric = parse_measure(value, false);
  if (takes_class_numbers(metric.formula.kind) != class_numbers) {
    throw SpecError(fmt::format(
        R"(the metric "{}" and the loss "{}" need different targets: only one of them takes )"
        "class numbers. Change or remove the metric.",
        metric.name, loss.name));
  }
  return metric;
}

// True for an object that is one loss or metric, and not a map from outputs to them.
bool is_one_object(const JsonValue& value, const std::vector<std::string>& output_names) {
  return value.is_object() &&
         (value.find("class_name") ||
          (value.find("name") && std::ranges::count(output_names, "name") == 0));
}

void parse_losses(const JsonValue& value, const std::vector<std::string>& names, Objective& into) {
  const bool for_each = value.is_list() || (value.is_object() && !is_one_object(value, names));
  const auto losses = for_each ? one_for_each(value, names, "outputs")
                               : std::vector<std::optional<JsonValue>>(names.size(), value);
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (!losses[i]) {
      throw SpecError(
          fmt::format(R"("{}" has no loss for the output "{}". Add one.)", value.path(), names[i]));
    }
    into.outputs.push_back({parse_measure(*losses[i], true)});
  }
}

void parse_loss_weights(const JsonValue& value, const std::vector<std::string>& names,
                        Objective& into) {
  const auto weights = one_for_each(value, names, "outputs");
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (weights[i]) into.outputs[i].weight = weights[i]->number();
  }
}

// As in Keras, a list with an item for each output pairs them up. Any other flat list, which Keras
// refuses for several outputs, serves them all.
void parse_metrics(const JsonValue& value, const std::vector<std::string>& names, Objective& into) {
  bool for_each = value.is_object() && !is_one_object(value, names);
  if (value.is_list()) {
    const std::vector<JsonValue> items = value.items();
    for_each = items.size() == names.size() || std::ranges::any_of(items, &JsonValue::is_list);
  }
  const auto lists = for_each ? one_for_each(value, names, "outputs")
                              : std::vector<std::optional<JsonValue>>(names.size(), value);
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (!lists[i] || dump_json(lists[i]->json()) == "null") continue;
    for (const JsonValue& item : lists[i]->is_list() ? lists[i]->items() : std::vector{*lists[i]}) {
      into.outputs[i].metrics.push_back(parse_metric(item, into.outputs[i].loss));
    }
  }
}

AdamSettings parse_optimizer(const JsonValue& value) {
  KerasObject object = read_keras_object(value, "optimizer");
  if (!same_keras_name(object.name, "adam")) {
    refuse_unimplemented(value, "optimizer", object.name, std::vector<std::string>{"adam"});
  }
  KerasOptions& options = object.options;
  AdamSettings adam;
  if (const auto rate = options.find("learning_rate")) {
    if (!rate->is_number() || rate->number() < 0) {
      rate->refuse("a number, 0 or more (schedules are not implemented)");
    }
    adam.learning_rate = rate->number();
  }
  for (auto [key, beta] : {std::pair("beta_1", &adam.beta_1), std::pair("beta_2", &adam.beta_2)}) {
    *beta = options.number(key, *beta);
    if (*beta < 0 || static_cast<float>(*beta) >= 1) options.at(key).refuse("from 0 to below 1");
  }
  adam.epsilon = options.number("epsilon", adam.epsilon);
  if (adam.epsilon < FLT_MIN) options.at("epsilon").refuse("above 0 as a float32");
  options.require_default("amsgrad", "false");
  options.require_default("use_ema", "false");
  options.skip("ema_momentum");  // idle without "use_ema"
  options.skip("name");
  options.finish();
  return adam;
}

}  // namespace

Objective parse_objective(const JsonValue& job, const std::optional<JsonValue>& compiled,
                          const std::vector<std::string>& output_names) {
  const auto setting = [&](std::string_view key) {
    const auto own = job.find(key);
    return own || !compiled ? own : compiled->find(key);
  };
  Objective objective;
  parse_losses(setting("loss") ? *setting("loss") : job.at("loss"), output_names, objective);
  if (const auto value = setting("loss_weights"))
    parse_loss_weights(*value, output_names, objective);
  if (const auto value = setting("metrics")) parse_metrics(*value, output_names, objective);
  if (const auto value = setting("optimizer")) objective.optimizer = parse_optimizer(*value);
  if (const auto weighted = setting("weighted_metrics");
      weighted && !job.find("metrics") && dump_json(weighted->json()) != "[]") {
    throw SpecError(R"(the model was compiled with "weighted_metrics", which the trainer does not )"
                    R"(implement. Give "metrics" in the job.)");
  }
  return objective;
}

std::string_view keras_class_name(ScoreKind kind) {
  return std::ranges::find(kScores, kind, &ScoreClass::kind)->class_name;
}

std::vector<std::optional<JsonValue>> one_for_each(const JsonValue& value,
                                                   const std::vector<std::string>& names,
                                                   std::string_view what) {
  std::vector<std::optional<JsonValue>> result;
  if (value.is_object()) {
    for (const auto& [key, member] : value.members()) {
      if (std::ranges::count(names, key) > 0) continue;
      throw SpecError(
          fmt::format(R"("{}" names "{}", but the model's {} are {}. Use one of those.)",
                      value.path(), key, what, format_names(names)));
    }
    for (const std::string& name : names) result.push_back(value.find(name));
    return result;
  }
  for (const JsonValue& item : value.is_list() ? value.items() : std::vector{value}) {
    result.emplace_back(item);
  }
  if (result.size() != names.size()) {
    throw SpecError(fmt::format(R"("{}" lists {}, but the model's {} are {}. Give one for each.)",
                                value.path(), result.size(), what, format_names(names)));
  }
  return result;
}

}  // namespace stoker::trainer
