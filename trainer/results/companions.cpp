#include "trainer/results/companions.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker::trainer {
namespace {

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// Whether an output is on its target's scale, as logits and shares of a whole are not.
bool estimates_target(const ScoreFormula& loss) {
  return !loss.from_logits && loss.kind != ScoreKind::kCategoricalCrossentropy;
}

std::int64_t class_number(double value) {
  return std::abs(value) < 0x1p53 ? std::llround(value) : -1;
}

}  // namespace

Companions::Companions(const TrainedJob& trained, std::span<const FieldInfo> fields,
                       PredictionFile& file)
    : file_(file) {
  for (std::size_t i = 0; i < trained.targets.size(); ++i) add_for_output(trained, i, fields);
}

void Companions::add_for_output(const TrainedJob& trained, std::size_t output,
                                std::span<const FieldInfo> fields) {
  using enum Column::Kind;
  const TrainedTarget& target = trained.targets[output];
  const ScoreFormula& loss = trained.job.objective.outputs[output].loss.formula;
  const std::string name = file_.output(output).name;
  Shape shape(file_.output(output).shape.begin() + 1, file_.output(output).shape.end());
  const bool is_one_hot = target.trained.steps.has_any<OneHot>();
  const bool has_classes = is_one_hot || takes_class_numbers(loss.kind);

  std::optional<RealUnits> units;
  try {
    if (!has_classes && RealUnits::differ_from(target.trained)) {
      units.emplace(target.trained, target.is_reshaped,
                    trained.job.train.samples.window.has_value());
    }
  } catch (const SpecError& error) {
    left_out_[name + "_real"] = error.what();
  }
  const auto add = [&](Column::Kind kind, std::size_t source, const std::string& wanted,
                       DType dtype) {
    columns_.push_back({kind, source, file_.add_array(wanted, shape, dtype), units});
  };
  if (units && estimates_target(loss)) {
    add(kRealOutput, output, name + "_real", DType::kFloat64);
  } else if (units) {
    left_out_[name + "_real"] = "its loss does not put the output on the target's scale.";
  }

  if (!target.field) {
    left_out_[name + "_target"] = target.why_absent;
    return;
  }
  const auto field = std::ranges::find(fields, target.field->name, &FieldInfo::name);
  if (has_classes && !shape.empty()) shape.pop_back();
  if (field->is_ragged || without_ones(field->shape) != without_ones(shape)) {
    left_out_[name + "_target"] =
        fmt::format(R"("{}" has samples of shape {}, and the output calls for {}.)", target.name,
                    format_shape(field->shape), format_shape(shape));
    return;
  }
  const auto source = static_cast<std::size_t>(field - fields.begin());
  if (has_classes) return add(kClasses, source, name + "_target", DType::kInt64);
  add(kTarget, source, name + "_target", DType::kFloat32);
  if (units) add(kRealTarget, source, file_.arrays().back().name + "_real", DType::kFloat64);
}

void Companions::append(const Batch& batch, std::span<const std::vector<float>> outputs) {
  for (const Column& column : columns_) {
    if (column.kind == Column::Kind::kRealOutput) {
      append_column(column, {outputs[column.source].begin(), outputs[column.source].end()});
      continue;
    }
    const std::span<const std::byte> bytes = batch.fields[column.source];
    const std::span values(reinterpret_cast<const double*>(bytes.data()),
                           bytes.size() / sizeof(double));
    append_column(column, {values.begin(), values.end()});
  }
}

void Companions::append_column(const Column& column, std::vector<double> values) {
  if (column.kind == Column::Kind::kClasses) {
    std::vector<std::int64_t> classes(values.size());
    std::ranges::transform(values, classes.begin(), class_number);
    file_.append(column.array, std::as_bytes(std::span(classes)));
  } else if (column.kind == Column::Kind::kTarget) {
    const std::vector<float> narrow(values.begin(), values.end());
    file_.append(column.array, std::as_bytes(std::span(narrow)));
  } else {
    column.units->restore(values);
    file_.append(column.array, std::as_bytes(std::span(values)));
  }
}

}  // namespace stoker::trainer
