#include "trainer/job/epoch_keys.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker::trainer {
namespace {

bool is_count(const JsonValue& value) {
  return value.is_number() && value.number() >= 1 && value.number() == std::floor(value.number());
}

// `monitor` comes with the rule's defaults.
void parse_monitor(const JsonValue& keys, const Job& job, Monitor& monitor) {
  if (const auto key = keys.find("monitor")) monitor.name = key->text();
  const std::vector<ScoreName> scores = job.history_names();
  const auto score = std::ranges::find(scores, monitor.name, &ScoreName::name);
  if (score == scores.end()) {
    std::vector<std::string> names;
    std::ranges::transform(scores, std::back_inserter(names), &ScoreName::name);
    throw SpecError(fmt::format(
        R"("{}" monitors "{}", which this job does not measure. Set "monitor" to one of {}{}.)",
        keys.path(), monitor.name, format_names(names),
        keys.find("monitor") ? "" : R"(, or add "validation")"));
  }
  if (score - scores.begin() >= std::ssize(scores) / 2) monitor.measured = job.validation_freq;
  monitor.higher_is_better = score->higher_is_better;
  if (const auto mode = keys.find("mode"); mode && !mode->is_text("auto")) {
    if (!mode->is_text("min") && !mode->is_text("max")) mode->refuse(R"("auto", "min" or "max")");
    monitor.higher_is_better = mode->is_text("max");
  }
  if (const auto key = keys.find("min_delta")) monitor.min_delta = std::abs(key->number());
}

Json monitor_json(const Monitor& monitor) {
  return {{"monitor", monitor.name},
          {"mode", monitor.higher_is_better ? "max" : "min"},
          {"min_delta", monitor.min_delta}};
}

Json early_stopping_json(const EarlyStopping& stopping) {
  Json json = monitor_json(stopping.monitor);
  json.update({{"patience", stopping.patience},
               {"baseline", stopping.baseline ? Json(*stopping.baseline) : Json()},
               {"restore_best_weights", stopping.restore_best_weights},
               {"start_from_epoch", stopping.start_from_epoch}});
  return json;
}

Json plateau_rule_json(const PlateauRule& rule) {
  Json json = monitor_json(rule.monitor);
  json.update({{"factor", rule.factor},
               {"patience", rule.patience},
               {"cooldown", rule.cooldown},
               {"min_lr", rule.min_lr}});
  return json;
}

Json keep_models_json(const ModelsToKeep& keep) {
  if (keep.kind == ModelsToKeep::Kind::kLatest) return keep.latest;
  return keep.kind == ModelsToKeep::Kind::kBest ? "best" : "all";
}

}  // namespace

EpochSchedule parse_validation_freq(const JsonValue& value) {
  if (is_count(value)) return {.every = value.whole_number()};
  if (!value.is_list() || value.items().empty()) {
    value.refuse("a whole number of 1 or more, or a list of one or more epochs");
  }
  std::vector<std::uint64_t> epochs;
  for (const JsonValue& item : value.items()) {
    if (!is_count(item)) item.refuse("an epoch, counted from 1");
    epochs.push_back(item.whole_number());
  }
  std::ranges::sort(epochs);
  epochs.erase(std::unique(epochs.begin(), epochs.end()), epochs.end());
  return {.listed = std::move(epochs)};
}

ModelsToKeep parse_keep_models(const JsonValue& value) {
  if (value.is_text("best")) return {ModelsToKeep::Kind::kBest};
  if (value.is_text("all")) return {ModelsToKeep::Kind::kAll};
  if (!is_count(value)) value.refuse(R"("best", "all" or a whole number of 1 or more)");
  return {ModelsToKeep::Kind::kLatest, value.whole_number()};
}

EarlyStopping parse_early_stopping(const JsonValue& keys, const Job& job) {
  keys.allow_keys({"monitor", "mode", "min_delta", "patience", "baseline", "restore_best_weights",
                   "start_from_epoch"});
  EarlyStopping stopping;
  parse_monitor(keys, job, stopping.monitor);
  if (const auto key = keys.find("patience")) stopping.patience = key->whole_number();
  if (const auto key = keys.find("baseline")) stopping.baseline = key->number();
  if (const auto key = keys.find("restore_best_weights")) {
    stopping.restore_best_weights = key->boolean();
  }
  if (const auto key = keys.find("start_from_epoch"))
    stopping.start_from_epoch = key->whole_number();
  return stopping;
}

PlateauRule parse_plateau_rule(const JsonValue& keys, const Job& job) {
  keys.allow_keys(
      {"monitor", "mode", "min_delta", "factor", "patience", "cooldown", "min_lr", "verbose"});
  if (job.objective.optimizer.schedule) {
    throw SpecError(
        R"("reduce_lr_on_plateau" sets the learning rate, but the optimizer's follows a schedule. )"
        R"(Remove the key, or give the job an "optimizer" whose "learning_rate" is a number.)");
  }
  PlateauRule rule;
  parse_monitor(keys, job, rule.monitor);
  if (const auto key = keys.find("factor")) {
    rule.factor = key->number();
    if (rule.factor < 0 || rule.factor >= 1) key->refuse("0 or more, and less than 1");
  }
  if (const auto key = keys.find("patience")) rule.patience = key->whole_number();
  if (const auto key = keys.find("cooldown")) rule.cooldown = key->whole_number();
  if (const auto key = keys.find("min_lr")) {
    rule.min_lr = key->number();
    if (rule.min_lr < 0) key->refuse("0 or more");
  }
  // Whatever it says, each reduction is told.
  if (const auto key = keys.find("verbose"); key && !key->is_boolean()) key->whole_number();
  return rule;
}

void add_epoch_keys(const Job& job, Json& keys) {
  if (const EpochSchedule& freq = job.validation_freq; !freq.is_every_epoch()) {
    keys["validation_freq"] = freq.listed.empty() ? Json(freq.every) : Json(freq.listed);
  }
  if (job.early_stopping) keys["early_stopping"] = early_stopping_json(*job.early_stopping);
  if (const auto& rule = job.reduce_lr_on_plateau) {
    keys["reduce_lr_on_plateau"] = plateau_rule_json(*rule);
  }
  if (job.keep_models) keys["keep_models"] = keep_models_json(*job.keep_models);
  if (job.tensorboard) keys["tensorboard"] = true;
}

}  // namespace stoker::trainer
