#include "common/plan/planner.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "common/arithmetic.hpp"
#include "common/error.hpp"
#include "common/plan/budget.hpp"
#include "common/plan/pooling.hpp"
#include "common/plan/schedule.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

FieldPlan plan_field(const FieldSpec& spec, const FieldSurvey& found) {
  if (spec.shape && element_count(*spec.shape) != element_count(found.shape)) {
    throw SpecError(fmt::format(
        R"(field "{}": "shape" {} has {} values, but a row of "{}" is {}, which has {}. Give a )"
        "shape of that size, without the batch axis.",
        found.name, format_shape(*spec.shape), format_count(element_count(*spec.shape)),
        found.dataset, format_shape(found.shape), format_count(element_count(found.shape))));
  }
  const DType to = spec.dtype.value_or(spec.has_arithmetic() ? DType::kFloat32 : found.dtype);
  return {found.name,
          {found.dtype, to, spec.has_arithmetic(), spec.scale.value_or(1), spec.offset.value_or(0)},
          spec.shape.value_or(found.shape)};
}

Plan plan_batches(const StreamSpec& spec, const Survey& survey) {
  if (spec.drop_last && survey.rows < spec.batch_size) {
    throw SpecError(fmt::format(
        R"(there are {} samples, so "drop_last" leaves no batch of {}. Lower "batch_size".)",
        format_count(survey.rows), format_count(spec.batch_size)));
  }
  Plan plan{.seed = spec.seed,
            .samples = survey.rows,
            .batch_size = std::min(spec.batch_size, survey.rows),
            .drop_last = spec.drop_last};
  plan.steps_per_epoch = spec.steps_per_epoch.value_or(batches_per_pass(plan));
  for (std::size_t field = 0; field < survey.fields.size(); ++field) {
    plan.fields.push_back(
        plan_field(spec.fields.empty() ? FieldSpec{} : spec.fields[field], survey.fields[field]));
  }
  return plan;
}

std::optional<Plan> try_plan(const StreamSpec& spec, const Survey& survey, std::uint32_t cores) {
  Plan plan = plan_batches(spec, survey);
  if (!plan_pools(spec, survey, plan) || !fit_to_memory(spec, survey, cores, plan)) return {};
  return plan;
}

// The least round size above `memory` whose plan is good enough, as the user would type it.
template <typename Predicate>
std::string memory_that_would_do(StreamSpec spec, const Survey& survey, Predicate good_enough) {
  const std::uint64_t given = spec.memory_bytes;
  for (std::uint64_t power = 32 * kMiB; power < 1024 * kGiB * 1024; power *= 2) {
    for (const std::uint64_t bytes : {power, power + power / 2}) {
      spec.memory_bytes = bytes;
      const auto plan = bytes > given ? try_plan(spec, survey, 1) : std::nullopt;
      if (!plan || !good_enough(*plan)) continue;
      return bytes % kGiB == 0 ? fmt::format("{}GiB", bytes / kGiB)
                               : fmt::format("{}MiB", bytes / kMiB);
    }
  }
  throw SpecError(
      R"(no machine could hold a batch of this stream. Check "fields" and "batch_size".)");
}

[[noreturn]] void refuse_memory(const StreamSpec& spec, const Survey& survey) {
  const Plan plan = plan_batches(spec, survey);
  std::uint64_t sample_bytes = 0;
  for (const FieldPlan& field : plan.fields) sample_bytes += field.sample_bytes();
  const FieldSurvey& largest =
      *std::ranges::max_element(survey.fields, {}, &FieldSurvey::chunk_bytes);
  std::string needs =
      fmt::format("batches of {}", format_bytes(saturating_product(sample_bytes, plan.batch_size)));
  if (largest.chunk_bytes > spec.memory_bytes / 16) {
    needs += fmt::format(R"( and the {} chunks of "{}")", format_bytes(largest.chunk_bytes),
                         largest.dataset);
  }
  if (survey.indexed_chunks * kIndexBytesPerChunk > spec.memory_bytes / 16) {
    needs += fmt::format(" and an index of {} chunks", format_count(survey.indexed_chunks));
  }
  throw SpecError(
      fmt::format(R"("memory" is {}, too little for a worker, {}. Set it to "{}" or more.)",
                  format_bytes(spec.memory_bytes), needs,
                  memory_that_would_do(spec, survey, [](const Plan&) { return true; })));
}

bool decodes_too_much(const Plan& plan) {
  return plan.decodes_per_byte > kMostDecodesPerByte + 0.5;
}

bool mixes_poorly(const Plan& plan, const StreamSpec& spec) {
  return plan.order == Order::kPooled && !spec.mixing && plan.pools.mixing < kGoodMixing &&
         plan.pools.mixing < plan.pools.rows;
}

void warn_of_layout(const StreamSpec& spec, const Survey& survey, Plan& plan) {
  if (!decodes_too_much(plan) && !mixes_poorly(plan, spec)) return;
  const FieldSurvey& field = survey.fields[plan.pools.leading_field];
  std::string effects;
  if (decodes_too_much(plan)) {
    effects =
        fmt::format("each byte is read or decoded {:.0f} times a pass", plan.decodes_per_byte);
  }
  if (mixes_poorly(plan, spec)) {
    effects += fmt::format("{}a batch is drawn from only {} {} of the data",
                           effects.empty() ? "" : " and ", plan.pools.mixing,
                           plan.pools.mixing == 1 ? "stretch" : "stretches");
  }
  const std::string memory = memory_that_would_do(spec, survey, [&](const Plan& larger) {
    return !decodes_too_much(larger) && !mixes_poorly(larger, spec);
  });
  const std::string cause =
      field.chunk_rows > 1 ? fmt::format("is in chunks of {} rows", format_count(field.chunk_rows))
                           : fmt::format("has rows of {}", format_bytes(field.row_bytes()));
  plan.warnings.push_back(fmt::format(
      R"("{}" {}, so {}. Set "memory" to "{}", or {}.)", field.dataset, cause, effects, memory,
      plan.order == Order::kGlobal ? R"("shuffle" to "pooled")" : "store it in shorter chunks"));
}

}  // namespace

Plan make_plan(const StreamSpec& spec, const Survey& survey, std::uint32_t cores) {
  std::optional<Plan> plan = try_plan(spec, survey, cores);
  if (!plan) refuse_memory(spec, survey);
  warn_of_layout(spec, survey, *plan);
  return *plan;
}

}  // namespace stoker
