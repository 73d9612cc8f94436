#include "common/plan/planner.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>
#include <set>

#include "common/arithmetic.hpp"
#include "common/error.hpp"
#include "common/plan/sample_order.hpp"
#include "common/plan/sample_table.hpp"

namespace stoker {
namespace {

using testing::HasSubstr;

FieldSurvey floats(std::uint64_t columns, std::uint64_t chunk_rows = 0) {
  const std::uint64_t rows_at_once = std::max<std::uint64_t>(chunk_rows, 1);
  return {.name = "x",
          .dataset = "x",
          .shape = {columns},
          .chunk_rows = rows_at_once,
          .chunk_bytes = kMiB,
          .row_cost_bytes = std::max(kSmallestReadBytes, 4 * columns * rows_at_once),
          .needs_decoding = chunk_rows > 0};
}

Survey five_inputs(std::uint64_t chunk_rows = 0) {
  Survey survey{.fields = std::vector(5, floats(4000, chunk_rows)),
                .rows = 3'750'000,
                .file_bytes = 300 * kGiB};
  survey.fields.push_back(floats(1));
  return survey;
}

struct Table {
  explicit Table(std::uint64_t rows)
      : table(make_sample_table(RowSet({0, rows}))), bytes(table.summary.table_bytes) {
    table.write_to(bytes);
  }
  SampleMap map() const { return {table.summary, bytes}; }

  SampleTable table;
  std::vector<std::byte> bytes;
};

Plan plan_of(const StreamSpec& spec, const Survey& survey, std::uint32_t cores) {
  std::vector<FieldPlan> fields;
  while (fields.size() < survey.fields.size())
    fields.push_back(plan_field({}, survey, fields.size(), {}));
  return make_plan(spec, survey, Table(survey.rows).table.summary, fields, cores);
}

TEST(Planner, TakesNoMoreMemoryForTenBillionSamplesThanForAThousand) {
  const auto memory_for = [](std::uint64_t rows) {
    return plan_of({.shuffle = Shuffle::kGlobal}, {.fields = {floats(4000)}, .rows = rows}, 2)
        .memory_bytes;
  };
  EXPECT_EQ(memory_for(10'000'000'000), memory_for(1000));
}

TEST(Planner, ReadsLargeRowsOneByOneAndCachesTheLabels) {
  const Plan plan = plan_of({.batch_size = 128, .memory_bytes = 512 * kMiB}, five_inputs(), 16);
  EXPECT_EQ(plan_name(plan), "global, row by row");
  EXPECT_EQ(plan.fields.back().access, Access::kCached);
  EXPECT_EQ(plan.workers, 8);
  EXPECT_LE(plan.memory_bytes, 512 * kMiB);
  EXPECT_THAT(plan.warnings, testing::IsEmpty());
}

TEST(Planner, PoolsTinyRowsOnlyBeyondMemory) {
  const Survey survey{.fields = {floats(28)}, .rows = 8'000'000};
  EXPECT_EQ(plan_name(plan_of({}, survey, 2)), "global, cached");
  const Plan pooled = plan_of({.memory_bytes = 256 * kMiB}, survey, 2);
  EXPECT_EQ(plan_name(pooled), "pooled");
  EXPECT_GE(pooled.pools.mixing, 16);
}

TEST(Planner, SlicesTallChunksAndNamesTheMemoryThatMixesWell) {
  const Plan plan = plan_of({}, five_inputs(14'649), 2);
  EXPECT_NEAR(plan.decodes_per_byte, 4, 0.01);
  EXPECT_THAT(plan.warnings, testing::ElementsAre(HasSubstr("Set \"memory\" to \"24GiB\"")));
  const Plan larger = plan_of({.memory_bytes = 24 * kGiB}, five_inputs(14'649), 2);
  EXPECT_GE(larger.pools.mixing, 16);
  EXPECT_THAT(larger.warnings, testing::IsEmpty());
}

TEST(Planner, CutsUnshuffledPoolsBetweenChunks) {
  const Plan plan = plan_of({.batch_size = 128, .shuffle = Shuffle::kOff}, five_inputs(100), 2);
  EXPECT_EQ(plan.pools.rows % 100, 0);
  EXPECT_EQ(plan.decodes_per_byte, 1);
}

TEST(Planner, GivesTheSameOrderOnAnyMachine) {
  const Plan small = plan_of({}, five_inputs(64), 1);
  const Plan large = plan_of({.workers = 40, .prefetch = 90}, five_inputs(64), 256);
  const auto order = [](const PoolPlan& pools) {
    return std::tuple(pools.count, pools.block_rows, pools.mixing);
  };
  EXPECT_EQ(order(small.pools), order(large.pools));
}

TEST(Planner, RefusesBatchesThatCannotFit) {
  EXPECT_THAT([] { plan_of({.batch_size = 16'384}, five_inputs(), 2); },
              testing::ThrowsMessage<SpecError>(HasSubstr("Set it to \"4GiB\" or more")));
}

void expect_each_row_once_and_in_its_pool(const Plan& plan, SampleOrder& order,
                                          std::uint64_t pass) {
  std::set<std::uint64_t> seen;
  const std::uint64_t batches = batches_per_pass(plan);
  for (std::uint64_t number = pass * batches; number < (pass + 1) * batches; ++number) {
    const BatchOrder batch = order.batch(number);
    seen.insert(batch.rows.begin(), batch.rows.end());
    for (std::size_t sample = 0; plan.pools.count > 0 && sample < batch.rows.size(); ++sample) {
      const auto runs =
          order.pool(sample < batch.in_first_pool ? batch.pools.first : batch.pools.last);
      const RowRun& run =
          *std::ranges::upper_bound(runs, batch.places[sample], {}, &RowRun::end_place);
      ASSERT_LE(runs.back().end_place(), plan.pools.rows);
      ASSERT_EQ(run.first_row + batch.places[sample] - run.place, batch.rows[sample]);
    }
  }
  EXPECT_EQ(seen.size(), plan.drop_last ? batches * plan.batch_size : plan.samples.count);
  EXPECT_LT(*seen.rbegin(), plan.samples.count);
}

TEST(SampleOrder, GivesEachRowOnceAPassUnderAnyPlan) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 150; ++trial) {
    SCOPED_TRACE(trial);
    std::vector<ChunkedRows> files(1 + random() % 4);
    Survey survey{.fields = {floats(16'000, 1 + random() % 300)}};
    for (ChunkedRows& file : files) {
      file = {50 + random() % 700, 1 + random() % survey.fields[0].chunk_rows};
      survey.series_starts.push_back(survey.rows += file.rows);
    }
    const StreamSpec spec{.batch_size = 1 + random() % 50,
                          .drop_last = trial % 2 == 0,
                          .shuffle = static_cast<Shuffle>(random() % 4),
                          .seed = random(),
                          .memory_bytes = 64 * kMiB};
    const Plan plan = plan_of(spec, survey, 2);
    const Table table(plan.samples.count);
    SampleOrder order(plan, table.map(),
                      cut_into_blocks(files, std::max<std::uint64_t>(plan.pools.block_rows, 1)));
    for (const std::uint64_t pass : {1, 0}) expect_each_row_once_and_in_its_pool(plan, order, pass);
  }
}

TEST(SampleOrder, GivesEveryPoolRowsFromEveryStretch) {
  const Plan plan = plan_of({.mixing = 16}, five_inputs(64), 2);
  const Table table(plan.samples.count);
  SampleOrder order(
      plan, table.map(),
      cut_into_blocks(std::vector<ChunkedRows>{{plan.samples.count, 64}}, plan.pools.block_rows));
  for (std::uint64_t pool = 0; pool < plan.pools.count; ++pool) {
    std::set<std::uint64_t> stretches;
    for (const RowRun& run : order.pool(pool))
      stretches.insert(run.first_row * 16 / plan.samples.count);
    ASSERT_EQ(stretches.size(), 16) << pool;
  }
}

TEST(SampleOrder, GivesEachRankPoolsOfOnlyItsOwnShare) {
  const Survey survey = five_inputs(64);
  for (const std::uint32_t rank : {0, 3, 6}) {
    const Plan plan = plan_of({.rank = rank, .world_size = 7}, survey, 2);
    const Table table(survey.rows);
    SampleOrder order(
        plan, table.map(),
        cut_into_blocks(std::vector<ChunkedRows>{{survey.rows, 64}}, plan.pools.block_rows));
    std::uint64_t loaded = 0;
    for (std::uint64_t pool = 0; pool < plan.pools.count; ++pool)
      loaded += order.pool(pool).back().end_place();
    EXPECT_EQ(loaded, divide_up(survey.rows, 7));
  }
}

// Stored states depend on this.
TEST(SampleOrder, KeepsThePooledOrderOfVersion1) {
  const Plan plan = plan_of({.batch_size = 4, .seed = 7}, five_inputs(64), 2);
  const Table table(plan.samples.count);
  SampleOrder order(
      plan, table.map(),
      cut_into_blocks(std::vector<ChunkedRows>{{plan.samples.count, 64}}, plan.pools.block_rows));
  EXPECT_THAT(order.batch(1'000'000).rows, testing::ElementsAre(1214452, 2613240, 395927, 224559));
}

}  // namespace
}  // namespace stoker
