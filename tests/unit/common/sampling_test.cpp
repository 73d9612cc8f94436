// Every combination of the keys that choose and order samples, through the planner's pure parts.
#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <random>

#include "common/arithmetic.hpp"
#include "common/error.hpp"
#include "common/plan/planner.hpp"
#include "common/plan/sample_order.hpp"
#include "common/plan/sample_table.hpp"

namespace stoker {
namespace {

struct Case {
  StreamSpec spec;
  Survey survey;
  std::vector<ChunkedRows> files;
  SampleTable table;
  std::vector<std::byte> table_bytes;
};

Case random_case(std::mt19937_64& random) {
  const auto up_to = [&](std::uint64_t most) { return 1 + random() % most; };
  Case made{.spec = {.batch_size = up_to(12),
                     .drop_last = random() % 4 == 0,
                     .shuffle = static_cast<Shuffle>(random() % 4),
                     .seed = random(),
                     .world_size = random() % 2 == 0 ? 1 : up_to(5),
                     .pad = random() % 2 == 0,
                     .memory_bytes = 64 * kMiB}};
  if (random() % 4 == 0) made.spec.mixing = up_to(40);
  const std::uint64_t chunk_rows = up_to(random() % 2 == 0 ? 4 : 200);
  made.survey.fields = {{.shape = {8000},
                         .chunk_rows = chunk_rows,
                         .row_cost_bytes = 32'000 * chunk_rows,
                         .needs_decoding = true}};
  made.files.resize(up_to(random() % 4 == 0 ? 40 : 3));
  for (ChunkedRows& file : made.files) {
    if (made.survey.rows > 0) made.survey.series_starts.push_back(made.survey.rows);
    file = {up_to(random() % 8 == 0 ? 4 : 4000 / made.files.size()), up_to(chunk_rows)};
    made.survey.rows += file.rows;
  }
  const std::uint64_t longest = up_to(3) == 1 ? made.survey.rows : up_to(100);
  RowSet::Builder rows;
  RowSet::Builder group_starts;
  for (std::uint64_t row = random() % 3; row < made.survey.rows;) {
    const std::uint64_t end = std::min(row + up_to(longest), made.survey.rows);
    rows.add({row, end});
    group_starts.add(row);
    row = end + random() % 3 * up_to(20);
  }
  if (random() % 2 == 0) made.spec.samples.window = {up_to(9), up_to(up_to(12)), up_to(2)};
  made.table =
      make_sample_table(std::move(rows).finish(), made.spec.samples.window.value_or(Window{}),
                        {made.survey.series_starts, std::move(group_starts).finish()});
  if (made.table.summary.count > 0 && made.spec.shuffle != Shuffle::kOff && random() % 4 == 0) {
    std::vector<double> weights(made.table.summary.count, 1);
    for (std::size_t sample = 1; sample < weights.size(); ++sample)
      weights[sample] = static_cast<double>(random() % 3 * up_to(9));
    weigh_samples(made.table, weights);
  }
  made.table_bytes.resize(made.table.summary.table_bytes);
  made.table.write_to(made.table_bytes);
  return made;
}

void expect_rows_in_pools(const Plan& plan, SampleOrder& order, const BatchOrder& batch) {
  for (std::size_t sample = 0; sample < batch.rows.size(); ++sample) {
    const auto runs =
        order.pool(sample < batch.in_first_pool ? batch.pools.first : batch.pools.last);
    const RowRun& run =
        *std::ranges::upper_bound(runs, batch.places[sample], {}, &RowRun::end_place);
    ASSERT_LE(runs.size(), plan.pools.runs);
    ASSERT_EQ(run.first_row + batch.places[sample] - run.place, batch.rows[sample]);
    ASSERT_LE(batch.rows[sample] + plan.samples.window.span(), run.end_row());
  }
}

// Counts each sample that one rank gets in a pass, but for repeats. Returns its plan.
Plan count_samples(Case& made, std::uint32_t rank, std::map<std::uint64_t, int>& counts) {
  made.spec.rank = rank;
  Plan plan = make_plan(made.spec, made.survey, made.table.summary,
                        {plan_field({}, made.survey, 0, made.spec.samples.window)}, 2);
  SampleOrder order(plan, SampleMap(plan.samples, made.table_bytes),
                    cut_into_blocks(made.files, std::max<std::uint64_t>(plan.pools.block_rows, 1)));
  for (std::uint64_t number = plan.steps_per_epoch; number < 2 * plan.steps_per_epoch; ++number) {
    const BatchOrder batch = order.batch(number);
    if (plan.pools.count > 0) expect_rows_in_pools(plan, order, batch);
    const std::uint64_t padding = batch_positions(plan, number).padding;
    for (const std::uint64_t row : std::span(batch.rows).first(batch.rows.size() - padding))
      ++counts[row];
  }
  return plan;
}

void expect_fair_counts(const Case& made, std::map<std::uint64_t, int> counts) {
  const auto& ends = made.table.weight_ends;
  for (std::uint64_t sample = 0; sample < made.table.summary.count; ++sample) {
    const std::uint64_t row = made.table.first_rows.row_at(sample);
    const int count = counts[row];
    counts.erase(row);
    if (ends.empty()) {
      ASSERT_TRUE(count == 1 || (count == 0 && made.spec.drop_last)) << row;
      continue;
    }
    const auto weight = static_cast<double>(ends[sample] - (sample == 0 ? 0 : ends[sample - 1]));
    const double expected =
        weight / static_cast<double>(ends.back()) * static_cast<double>(ends.size());
    ASSERT_LT(count, weight > 0 ? expected + 2 : 1);
    ASSERT_TRUE(made.spec.drop_last || count > expected - 2);
  }
  EXPECT_THAT(counts, testing::IsEmpty());
}

TEST(Sampling, GivesEachSampleItsShareOfAPassAcrossRanks) {
  std::mt19937_64 random(5);
  std::map<std::string_view, int> plans;
  for (int trial = 0; trial < 1500 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    Case made = random_case(random);
    const std::uint64_t total_batch = made.spec.batch_size * *made.spec.world_size;
    if (made.table.summary.count < (made.spec.drop_last ? total_batch : 1)) continue;
    std::map<std::uint64_t, int> counts;
    const Plan first = count_samples(made, 0, counts);
    for (std::uint32_t rank = 1; rank < first.world_size; ++rank) {
      const std::uint64_t steps = count_samples(made, rank, counts).steps_per_epoch;
      EXPECT_TRUE(steps == first.steps_per_epoch || !first.pad);
    }
    expect_fair_counts(made, counts);
    ++plans[first.order == Order::kUnshuffled && first.pools.count > 1 ? "unshuffled, in pools"
                                                                       : plan_name(first)];
  }
  EXPECT_THAT(plans, testing::AllOf(testing::SizeIs(5),
                                    testing::Each(testing::Pair(testing::_, testing::Gt(30)))));
}

}  // namespace
}  // namespace stoker
