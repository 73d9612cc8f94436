#include "trainer/keras/measures.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "trainer/keras/options.hpp"

namespace stoker::trainer {
namespace {

using enum ScoreKind;

constexpr std::uint64_t kMostThresholds = 10'000;

struct ScoreClass {
  ScoreKind kind;
  std::string_view class_name;
  std::string_view name;
  std::string_view short_name;
};

constexpr auto kScores = std::to_array<ScoreClass>({
    {kSquaredError, "MeanSquaredError", "mean_squared_error", "mse"},
    {kAbsoluteError, "MeanAbsoluteError", "mean_absolute_error", "mae"},
    {kPercentageError, "MeanAbsolutePercentageError", "mean_absolute_percentage_error", "mape"},
    {kSquaredLogError, "MeanSquaredLogarithmicError", "mean_squared_logarithmic_error", "msle"},
    {kHuber, "Huber", "huber"},
    {kLogCosh, "LogCosh", "log_cosh", "log_cosh_error"},
    {kPoisson, "Poisson", "poisson"},
    {kDivergence, "KLDivergence", "kl_divergence", "kld"},
    {kBinaryCrossentropy, "BinaryCrossentropy", "binary_crossentropy", "bce"},
    {kCategoricalCrossentropy, "CategoricalCrossentropy", "categorical_crossentropy"},
    {kSparseCrossentropy, "SparseCategoricalCrossentropy", "sparse_categorical_crossentropy"},
    {kBinaryFocal, "BinaryFocalCrossentropy", "binary_focal_crossentropy"},
    {kCategoricalFocal, "CategoricalFocalCrossentropy", "categorical_focal_crossentropy"},
    {kDice, "Dice", "dice"},
    {kTversky, "Tversky", "tversky"},
    {kRootSquaredError, "RootMeanSquaredError", "root_mean_squared_error"},
    {kBinaryAccuracy, "BinaryAccuracy", "binary_accuracy"},
    {kCategoricalAccuracy, "CategoricalAccuracy", "categorical_accuracy"},
    {kSparseAccuracy, "SparseCategoricalAccuracy", "sparse_categorical_accuracy"},
    {kTopAccuracy, "TopKCategoricalAccuracy", "top_k_categorical_accuracy"},
    {kSparseTopAccuracy, "SparseTopKCategoricalAccuracy", "sparse_top_k_categorical_accuracy"},
    {kPrecision, "Precision", "precision"},
    {kRecall, "Recall", "recall"},
    {kAreaUnderCurve, "AUC", "auc"},
});

// Keras has no metric's class for them.
bool is_only_a_loss(ScoreKind kind) {
  return kind == kHuber || (kind >= kBinaryFocal && kind <= kTversky);
}

void parse_focal_options(KerasOptions& options, ScoreFormula& formula) {
  formula.gamma = static_cast<float>(options.number_from("gamma", 2, 0));
  const auto alpha = options.find("alpha");
  if (alpha && alpha->is_list() && formula.kind == kCategoricalFocal) {
    for (const JsonValue& item : alpha->items())
      formula.alphas.push_back(static_cast<float>(item.number()));
  } else if (formula.kind == kCategoricalFocal || options.boolean("apply_class_balancing", false)) {
    formula.alphas = {static_cast<float>(options.number("alpha", 0.25))};
  }
}

std::optional<int> parse_ignored_class(KerasOptions& options) {
  const auto given = options.find("ignore_class");
  if (!given) return std::nullopt;
  const double number = given->number();
  if (std::abs(number) >= 0x1p24 || number != std::floor(number)) given->refuse("a class's number");
  return static_cast<int>(number);
}

void parse_overlap_options(KerasOptions& options, ScoreFormula& formula) {
  constexpr double kMostAxes = 64;
  if (formula.kind == kTversky) {
    for (const char* key : {"alpha", "beta"})
      formula.alphas.push_back(static_cast<float>(options.number_from(key, 0.5, 0)));
  }
  auto axes = options.find("axis");
  if (!axes) return;
  if (axes->is_object()) axes = axes->at("config").at("value");  // a tuple
  formula.axes.emplace();
  for (const JsonValue& axis : axes->is_list() ? axes->items() : std::vector{*axes}) {
    if (std::abs(axis.number()) > kMostAxes || axis.number() != std::floor(axis.number()))
      axis.refuse("an axis's number");
    formula.axes->push_back(static_cast<int>(axis.number()));
  }
}

const ScoreClass& score_class(const JsonValue& value, const std::string& name, bool is_loss) {
  std::vector<std::string> names;
  if (!is_loss) names.emplace_back("accuracy");
  for (const ScoreClass& score : kScores) {
    if (is_loss ? !can_be_loss(score.kind) : is_only_a_loss(score.kind)) continue;
    if (same_keras_name(name, score.name)) return score;
    if (!score.short_name.empty() && same_keras_name(name, score.short_name)) return score;
    names.emplace_back(score.name);
  }
  refuse_unimplemented(value, is_loss ? "loss" : "metric", name, names);
}

ScoreFormula parse_formula(ScoreKind kind, bool is_loss, KerasOptions& options) {
  ScoreFormula formula{kind};
  const auto share = [&](std::string_view key, double fallback) {
    return static_cast<float>(options.number_from(key, fallback, 0, 1));
  };
  switch (kind) {
    case kHuber: formula.delta = static_cast<float>(options.positive("delta", 1)); break;
    case kDice:
    case kTversky: parse_overlap_options(options, formula); break;
    case kBinaryFocal:
    case kCategoricalFocal: parse_focal_options(options, formula); [[fallthrough]];
    case kBinaryCrossentropy:
    case kCategoricalCrossentropy:
    case kSparseCrossentropy:
      if (is_loss || kind != kSparseCrossentropy) {  // as in Keras
        formula.label_smoothing = share("label_smoothing", 0);
      }
      if (is_loss && kind == kSparseCrossentropy)
        formula.ignored_class = parse_ignored_class(options);
      formula.from_logits = options.boolean("from_logits", false);
      options.require_default("axis", "-1");
      break;
    case kBinaryAccuracy:
      formula.threshold = static_cast<float>(options.number("threshold", 0.5));
      break;
    case kTopAccuracy:
    case kSparseTopAccuracy:
      if (const auto top = options.find("k")) formula.top = top->whole_number(1, UINT32_MAX);
      options.require_default("from_sorted_ids", "false");
      break;
    case kPrecision:
    case kRecall:
      if (const auto given = options.find("thresholds"); given && given->is_list()) {
        options.refuse("thresholds");
      }
      formula.threshold = share("thresholds", 0.5);
      break;
    case kAreaUnderCurve:
      if (const auto count = options.find("num_thresholds")) {
        formula.thresholds = count->whole_number(2, kMostThresholds);
      }
      formula.from_logits = options.boolean("from_logits", false);
      options.require_default("curve", R"("ROC")");
      options.require_default("summation_method", R"("interpolation")");
      options.require_default("multi_label", "false");
      break;
    default: break;
  }
  return formula;
}

Measure parse_measure(const JsonValue& value, bool is_loss) {
  auto [name, is_class, options] = read_keras_object(value, is_loss ? "loss" : "metric");
  const ScoreClass& score = score_class(value, name, is_loss);
  Measure measure{is_class ? std::string(score.name) : name,
                  parse_formula(score.kind, is_loss, options)};
  if (const auto own_name = options.find("name")) measure.name = own_name->text();
  options.require_float32();
  const auto reduction = is_loss ? options.find("reduction") : std::nullopt;
  if (reduction ? !reduction->is_text("sum_over_batch_size") && !reduction->is_text("mean")
                : is_loss && options.has_null("reduction")) {
    options.attempt([&, &own = options] { own.refuse("reduction"); });
  }
  // What Keras itself has saved always has a "reduction".
  if (score.kind == kHuber && is_class && reduction && !options.find("delta")) {
    throw SpecError(fmt::format(
        R"(the Huber loss at "{}" has no "delta", which some releases of Keras don't save. Give )"
        R"(the job "loss": {{"name": "huber", "delta": 1.0}}, with your delta.)",
        value.path()));
  }
  options.finish();
  return measure;
}

}  // namespace

Measure parse_loss(const JsonValue& value) {
  return parse_measure(value, true);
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

void review_metric(const JsonValue& value) {
  if (!value.is_text("accuracy") && !value.is_text("acc")) parse_measure(value, false);
}

Json measure_json(const Measure& measure, bool is_loss) {
  const ScoreFormula& formula = measure.formula;
  if (measure.adapts_to_output) return measure.name;
  const ScoreFormula usual;
  Json config{{"name", measure.name}};
  if (formula.from_logits) config["from_logits"] = true;
  if (formula.kind == kBinaryAccuracy) {
    config["threshold"] = formula.threshold;
  } else if (formula.threshold != usual.threshold) {
    config["thresholds"] = formula.threshold;
  }
  if (formula.delta != usual.delta) config["delta"] = formula.delta;
  if (formula.label_smoothing != 0) config["label_smoothing"] = formula.label_smoothing;
  if (formula.top != usual.top) config["k"] = formula.top;
  if (formula.thresholds != usual.thresholds) config["num_thresholds"] = formula.thresholds;
  if (formula.gamma != usual.gamma) config["gamma"] = formula.gamma;
  if (formula.ignored_class) config["ignore_class"] = *formula.ignored_class;
  if (formula.axes) config["axis"] = *formula.axes;
  if (formula.kind == kBinaryFocal && !formula.alphas.empty())
    config["apply_class_balancing"] = true;
  if (!formula.alphas.empty()) config["alpha"] = formula.alphas.front();
  if (formula.kind == kTversky) config["beta"] = formula.alphas.back();
  if (formula.kind == kCategoricalFocal && formula.alphas.size() > 1)
    config["alpha"] = formula.alphas;
  std::string_view name = std::ranges::find(kScores, formula.kind, &ScoreClass::kind)->class_name;
  if (!is_loss && formula.kind == kLogCosh) name = "LogCoshError";
  return keras_object_json(is_loss ? "keras.losses" : "keras.metrics", name, config);
}

}  // namespace stoker::trainer
