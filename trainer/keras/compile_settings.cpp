#include "trainer/keras/compile_settings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cfloat>
#include <charconv>

#include "common/error.hpp"
#include "common/text.hpp"
#include "trainer/keras/measures.hpp"
#include "trainer/keras/optimizers.hpp"
#include "trainer/keras/problems.hpp"

namespace stoker::trainer {
namespace {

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
    into.outputs.push_back({parse_loss(*losses[i])});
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

void parse_class_weights(const JsonValue& value, Objective& into) {
  constexpr std::size_t kMostClasses = 1 << 24;  // a float32 holds no more whole numbers
  if (!value.is_object())
    value.refuse(R"(a map from classes to weights, such as {"0": 1, "1": 5})");
  if (into.outputs.size() > 1) {
    throw SpecError(R"("class_weight" needs a model with one output, as in Keras. Remove it, and )"
                    R"(draw the classes equally with "sample_by".)");
  }
  for (const auto& [key, weight] : value.members()) {
    std::size_t number = kMostClasses;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, number).ptr != end || number >= kMostClasses) {
      throw SpecError(fmt::format(
          R"("class_weight" names the class "{}". Name classes by their numbers, from "0".)", key));
    }
    if (weight.number() < 0 || weight.number() > FLT_MAX) weight.refuse("0 or more");
    into.class_weights[number] = weight.number();
  }
}

std::optional<JsonValue> setting_in(const JsonValue& job, const std::optional<JsonValue>& compiled,
                                    std::string_view key) {
  const auto own = job.find(key);
  return own || !compiled ? own : compiled->find(key);
}

void review_each(const JsonValue& value, void (*review)(const JsonValue&), Problems& problems) {
  if (value.is_list()) {
    for (const JsonValue& item : value.items()) review_each(item, review, problems);
  } else if (value.is_object() && !is_one_object(value, {})) {
    for (const auto& [name, item] : value.members()) review_each(item, review, problems);
  } else if (value.is_object() || value.is_text()) {
    problems.attempt([&] { review(value); });
  }
}

}  // namespace

void review_objective(const JsonValue& job, const std::optional<JsonValue>& compiled) {
  Problems problems;
  if (const auto value = setting_in(job, compiled, "loss")) {
    review_each(*value, [](const JsonValue& loss) { parse_loss(loss); }, problems);
  }
  if (const auto value = setting_in(job, compiled, "metrics")) {
    review_each(*value, review_metric, problems);
  }
  if (const auto value = setting_in(job, compiled, "optimizer")) {
    problems.attempt([&] { parse_optimizer(*value); });
  }
  problems.throw_if_any();
}

Objective parse_objective(const JsonValue& job, const std::optional<JsonValue>& compiled,
                          const std::vector<std::string>& output_names) {
  const auto setting = [&](std::string_view key) { return setting_in(job, compiled, key); };
  Objective objective;
  parse_losses(setting("loss") ? *setting("loss") : job.at("loss"), output_names, objective);
  if (const auto value = setting("loss_weights"))
    parse_loss_weights(*value, output_names, objective);
  if (const auto value = setting("metrics")) parse_metrics(*value, output_names, objective);
  if (const auto value = setting("optimizer")) objective.optimizer = parse_optimizer(*value);
  if (const auto value = job.find("class_weight")) parse_class_weights(*value, objective);
  if (const auto weighted = setting("weighted_metrics");
      weighted && !job.find("metrics") && dump_json(weighted->json()) != "[]") {
    throw SpecError(R"(the model was compiled with "weighted_metrics", which the trainer does not )"
                    R"(implement. Give "metrics" in the job.)");
  }
  return objective;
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
