#include "common/plan/planner.hpp"

#include <fmt/format.h>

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

// What `memory` has no say in.
Plan plan_batches(const StreamSpec& spec, const Survey& survey, const SampleSummary& samples,
                  std::vector<FieldPlan> fields) {
  Plan plan{.seed = spec.seed,
            .samples = samples,
            .drop_last = spec.drop_last,
            .rank = spec.rank.value_or(0),
            .world_size = spec.world_size.value_or(1),
            .pad = spec.pad,
            .patch = spec.samples.patch,
            .fields = std::move(fields)};
  for (std::size_t index = 0; index < plan.delivered().size(); ++index) {
    if (!plan.fields[index].where) continue;
    plan.fields.push_back(plan_validity(plan.fields[index], survey));
    plan.fields[index].where = plan.fields.size() - 1;
    ++plan.validity_fields;
  }
  if (spec.drop_last && samples.count / plan.world_size < spec.batch_size) {
    throw SpecError(fmt::format(
        R"(there are {} samples{}, so "drop_last" leaves no batch of {}. Lower "batch_size".)",
        format_count(samples.count / plan.world_size), plan.world_size > 1 ? " for each rank" : "",
        format_count(spec.batch_size)));
  }
  plan.batch_size = std::min(spec.batch_size, largest_share(plan));
  return plan;
}

bool decodes_too_much(const Plan& plan) {
  return plan.decodes_per_byte > kMostDecodesPerByte + 0.5;
}

class Planner {
 public:
  Planner(const StreamSpec& spec, const Survey& survey, Plan outline)
      : spec_(spec), survey_(survey), outline_(std::move(outline)) {}

  Plan plan(std::uint32_t cores) const {
    std::optional<Plan> plan = try_plan(spec_, cores);
    if (!plan) refuse_memory();
    const std::uint64_t batches = batches_per_pass(*plan);
    plan->steps_per_epoch = batches == 0 ? 0 : spec_.steps_per_epoch.value_or(batches);
    if (batches == 0) plan->prefetch = 0;
    if (decodes_too_much(*plan) || mixes_poorly(*plan))
      plan->warnings.push_back(advice_on_layout(*plan));
    return *plan;
  }

 private:
  std::optional<Plan> try_plan(const StreamSpec& spec, std::uint32_t cores) const {
    Plan plan = outline_;
    if (!plan_pools(spec, survey_, plan) || !fit_to_memory(spec, survey_, cores, plan)) return {};
    return plan;
  }

  // The least round size above `memory` whose plan is good enough, as the user would type it.
  template <typename Predicate>
  std::optional<std::string> memory_that_would_do(Predicate good_enough) const {
    StreamSpec spec = spec_;
    for (std::uint64_t power = 32 * kMiB; power < 65536 * kGiB; power *= 2) {
      for (const std::uint64_t bytes : {power, power + power / 2}) {
        spec.memory_bytes = bytes;
        const auto plan = bytes > spec_.memory_bytes ? try_plan(spec, 1) : std::nullopt;
        if (!plan || !good_enough(*plan)) continue;
        return bytes % kGiB == 0 ? fmt::format("{}GiB", bytes / kGiB)
                                 : fmt::format("{}MiB", bytes / kMiB);
      }
    }
    return std::nullopt;
  }

  [[noreturn]] void refuse_memory() const {
    std::uint64_t batch_bytes = 0;
    const FieldSurvey* largest = &survey_.fields[outline_.fields.front().surveyed];
    for (const FieldPlan& field : outline_.fields) {
      batch_bytes += field.batch_bytes(outline_.batch_size);
      const FieldSurvey& found = survey_.fields[field.surveyed];
      if (found.chunk_bytes > largest->chunk_bytes) largest = &found;
    }
    const std::uint64_t sizeable = spec_.memory_bytes / 16;
    std::string needs = fmt::format("batches of {}", format_bytes(batch_bytes));
    if (largest->chunk_bytes > std::max(sizeable, kMiB)) {
      needs += fmt::format(R"( and the {} chunks of "{}")", format_bytes(largest->chunk_bytes),
                           largest->dataset);
    }
    if (survey_.indexed_chunks * kIndexBytesPerChunk > sizeable) {
      needs += fmt::format(" and an index of {} chunks", format_count(survey_.indexed_chunks));
    }
    if (outline_.samples.table_bytes + outline_.samples.consumer_bytes > sizeable)
      needs += " and the list of samples";
    if (outline_.patch && outline_.samples.count > sizeable / kBytesPerPoolRun)
      needs += " and the list of a pass's boxes";
    if (survey_.catalog_bytes > sizeable) needs += " and the lists of datasets and offsets";
    // With two buffers, a loop that holds its last batch gets copies, and waits for each.
    const auto memory = memory_that_would_do([](const Plan& plan) { return plan.buffers > 2; });
    throw SpecError(
        fmt::format(R"("memory" is {}, too little for a worker, {}. {})",
                    format_bytes(spec_.memory_bytes), needs,
                    memory ? fmt::format(R"(Set it to "{}" or more.)", *memory)
                           : R"(No machine has enough, so check "fields" and "batch_size".)"));
  }

  bool mixes_poorly(const Plan& plan) const {
    return plan.order == Order::kPooled && !spec_.mixing &&
           plan.pools.mixing < (plan.patch ? kGoodMixing / 4 : kGoodMixing) &&
           plan.pools.mixing < plan.pools.samples;
  }

  std::string advice_on_layout(const Plan& plan) const {
    const FieldSurvey& field = survey_.fields[plan.fields[plan.pools.leading_field].surveyed];
    std::string effects;
    if (decodes_too_much(plan)) {
      effects =
          fmt::format("each byte is read or decoded {:.0f} times a pass", plan.decodes_per_byte);
    }
    if (mixes_poorly(plan)) {
      effects += fmt::format("{}a batch is drawn from only {} {} of the data",
                             effects.empty() ? "" : " and ", plan.pools.mixing,
                             plan.pools.mixing == 1 ? "stretch" : "stretches");
    }
    const auto memory = memory_that_would_do(
        [&](const Plan& larger) { return !decodes_too_much(larger) && !mixes_poorly(larger); });
    std::string cause = fmt::format("has rows of {}", format_bytes(field.mean_row_bytes()));
    if (field.chunk_rows > 1)
      cause = fmt::format("is in chunks of {} rows", format_count(field.chunk_rows));
    if (plan.patch) cause = "is read in boxes of " + format_shape(field.patch_chunk);
    const char* other_way = plan.order == Order::kGlobal ? R"("shuffle" to "pooled")"
                            : plan.patch                 ? R"(store it in smaller chunks)"
                                                         : R"(copy it with "stoker repack")";
    return fmt::format(R"("{}" {}, so {}. Set "memory" to "{}", or {}.)", field.dataset, cause,
                       effects, memory.value_or("more"), other_way);
  }

  const StreamSpec& spec_;
  const Survey& survey_;
  Plan outline_;
};

}  // namespace

Plan make_plan(const StreamSpec& spec, const Survey& survey, const SampleSummary& samples,
               std::vector<FieldPlan> fields, std::uint32_t cores) {
  return Planner(spec, survey, plan_batches(spec, survey, samples, std::move(fields))).plan(cores);
}

}  // namespace stoker
