#include "client/opening/statistics.hpp"

#include <fmt/format.h>

#include <cmath>

#include "client/running/memos.hpp"
#include "client/running/shared_record.hpp"
#include "common/arithmetic.hpp"
#include "common/plan/field_plan.hpp"
#include "common/plan/sample_table.hpp"
#include "common/protocol/documents.hpp"

namespace stoker {
namespace {

constexpr const char* kMeasuring = "measuring";
constexpr std::uint64_t kLeastRememberedBytes = 4 * kMiB;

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

Normalize statistics_from(std::span<const Moments> columns, const FieldSpec& field) {
  Normalize statistics;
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

// Of each field's columns, end to end.
std::vector<Moments> find_moments(const Surveyed& stream, const std::vector<FieldPlan>& fields,
                                  const RowSet& rows) {
  const Plan pass{
      .samples = make_sample_table(rows).summary, .patch = stream.patch(), .fields = fields};
  std::vector<Moments> totals;
  std::uint64_t row_bytes = 0;
  for (const FieldPlan& field : fields) {
    totals.resize(totals.size() + field.channels.count);
    row_bytes += field.row_bytes();
  }
  const auto answer = std::as_writable_bytes(std::span(totals));
  const bool is_worth_keeping =
      stream.survey.can_be_remembered && !totals.empty() &&
      saturating_product(row_bytes, pass.samples.count) >= kLeastRememberedBytes;
  const std::string question = "moments\n" + encode_plan(pass);
  const auto clear_board = [&] {  // of what a pass has read ahead
    if (!stream.crew.is_empty(kRingSegment)) stream.crew.start(1, kMeasuring);
  };
  const auto measure = [&] {
    if (is_worth_keeping) {
      clear_board();
      if (recall(stream.crew, question, answer)) return true;
    }

    make_opening_pass(stream, fields, rows, kMeasuring, [&](const Batch& batch) {
      auto total = totals.begin();
      for (std::size_t field = 0; field < fields.size(); ++field) {
        const auto* parts = reinterpret_cast<const Moments*>(batch.fields[field].data());
        for (const Moments& part : std::span(parts, fields[field].channels.count))
          merge(*total++, part);
      }
    });
    if (is_worth_keeping) {
      clear_board();
      remember(stream.crew, question, answer);
    }
    return true;
  };
  work_out_once(stream.crew, question, kMeasuring, answer,
                stream.crew.sharing.make_room_beside(rows.bytes()), measure);
  return totals;
}

}  // namespace

std::vector<FieldSpec> measure_statistics(const Surveyed& stream, const RowSet& rows) {
  std::vector<FieldSpec> specs = stream.spec.fields;
  std::vector<FieldPlan> by_row;
  std::vector<FieldPlan> by_tile;  // so that each value counts once
  for (std::uint32_t index = 0; index < specs.size(); ++index) {
    if (!specs[index].awaits_statistics()) continue;
    FieldSpec spec = specs[index];
    spec.steps = spec.steps.with_only<Columns, Scale>();
    spec.steps.get<Cast>() = Cast{DType::kFloat64};
    spec.padding.fill = 0;
    FieldPlan field = plan_field(spec, stream.survey, index, std::nullopt);
    field.product = Product::kMoments;
    if (field.is_ragged()) field.padding.ragged = field.room;
    (field.holding.patch_axis ? by_tile : by_row).push_back(std::move(field));
  }
  for (const std::vector<FieldPlan>* fields : {&by_row, &by_tile}) {
    if (fields->empty()) continue;
    const std::vector<Moments> totals =
        fields == &by_row ? find_moments(stream, by_row, rows)
                          : find_moments(stream.tiled(), by_tile, tiles_of(stream, rows));
    std::span<const Moments> rest = totals;
    for (const FieldPlan& field : *fields) {
      FieldSpec& spec = specs[field.surveyed];
      spec.steps.get<Normalize>() = statistics_from(rest.first(field.channels.count), spec);
      rest = rest.subspan(field.channels.count);
    }
  }
  return specs;
}

}  // namespace stoker
