#include "client/statistics.hpp"

#include <fmt/core.h>

#include <cmath>

#include "common/plan/field_plan.hpp"

namespace stoker {
namespace {

// Chan's formula, which unlike sums of squares loses nothing to a large mean.
void merge(Moments& total, const Moments& part) {
  if (part.count == 0) return;
  const double count = total.count + part.count;
  const double gap = part.mean - total.mean;
  total.squared_deviations +=
      part.squared_deviations + gap * gap * (total.count * part.count / count);
  total.mean += gap * (part.count / count);
  total.count = count;
}

Statistics statistics_from(const std::vector<Moments>& columns, const FieldSpec& field) {
  Statistics statistics;
  for (const Moments& column : columns) {
    const double deviation =
        column.count > 0 ? std::sqrt(column.squared_deviations / column.count) : 0;
    if (!std::isfinite(column.mean) || !std::isfinite(deviation)) {
      throw DataError(fmt::format(
          R"("{}" has an infinite value in column {}, so it has no mean. Give "normalize" its "mean" and "std".)",
          field.dataset, statistics.mean.size()));
    }
    statistics.mean.push_back(column.mean);
    statistics.deviation.push_back(deviation > 0 ? deviation : 1);
  }
  return statistics;
}

}  // namespace

std::vector<FieldSpec> measure_statistics(const Surveyed& stream, const RowRanges& rows) {
  std::vector<FieldSpec> specs = stream.spec.fields;
  std::vector<FieldPlan> fields;
  std::vector<std::vector<Moments>> totals;
  for (std::uint32_t index = 0; index < specs.size(); ++index) {
    if (!specs[index].awaits_statistics()) continue;
    FieldSpec spec = specs[index];
    spec.steps.reset();
    spec.one_hot.reset();
    spec.shape.reset();
    spec.missing = Missing::kKeep;
    spec.dtype = DType::kFloat64;
    FieldPlan& field = fields.emplace_back(plan_field(spec, stream.survey, index, std::nullopt));
    field.product = Product::kMoments;
    totals.emplace_back(field.width());
  }
  if (fields.empty()) return specs;

  make_opening_pass(stream, fields, rows, "measuring", [&](const Batch& batch) {
    for (std::size_t field = 0; field < fields.size(); ++field) {
      const auto* parts = reinterpret_cast<const Moments*>(batch.fields[field].data());
      for (Moments& total : totals[field]) merge(total, *parts++);
    }
  });
  for (std::size_t field = 0; field < fields.size(); ++field) {
    FieldSpec& spec = specs[fields[field].surveyed];
    spec.normalize = statistics_from(totals[field], spec);
  }
  return specs;
}

}  // namespace stoker
