#include "client/opening/opening_pass.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "client/link/progress_display.hpp"
#include "client/running/pipeline.hpp"
#include "common/arithmetic.hpp"
#include "common/plan/planner.hpp"
#include "common/plan/sample_table.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kBatchBytes = 1 * kMiB;
constexpr std::uint64_t kMostBatchRows = 16384;

}  // namespace

void make_opening_pass(const Surveyed& stream, std::vector<FieldPlan> fields, const RowRanges& rows,
                       const std::string& stage, const std::function<void(const Batch&)>& consume) {
  const SampleTable table = make_sample_table(rows);
  if (table.summary.count == 0) return;
  std::uint64_t row_bytes = 1;
  for (const FieldPlan& field : fields) row_bytes += field.row_bytes();
  const StreamSpec keys{
      .batch_size = std::clamp<std::uint64_t>(kBatchBytes / row_bytes, 1, kMostBatchRows),
      .shuffle = Shuffle::kOff,
      .is_single_pass = true,
      .memory_bytes = stream.spec.memory_bytes,
      .workers = stream.spec.workers,
      .cpus = stream.spec.cpus};
  Pipeline pipeline(
      stream.crew, stream.survey,
      make_plan(keys, stream.survey, table.summary, std::move(fields), stream.crew.usable_cores()),
      table, stage);
  ProgressDisplay display = display_for_a_wait();
  const std::string task = fmt::format("{}, in {} rows", stage, format_count(table.summary.count));
  for (std::uint64_t done = 0; done < table.summary.count;) {
    const Batch batch = pipeline.next();
    consume(batch);
    display.show_count(task, done += batch.size(), table.summary.count);
    stream.crew.allow_interruption();
  }
}

}  // namespace stoker
