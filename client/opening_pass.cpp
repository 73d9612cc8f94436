#include "client/opening_pass.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "client/pipeline.hpp"
#include "common/arithmetic.hpp"
#include "common/plan/planner.hpp"
#include "common/plan/sample_table.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kBatchBytes = 1 * kMiB;
constexpr std::uint64_t kMostBatchRows = 16384;

class ProgressLine {
 public:
  explicit ProgressLine(std::string stage) : stage_(std::move(stage)) {}
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (is_terminal_ && shown_ != start_) std::fputs("\r\x1b[K", stderr);
  }

  void update(std::uint64_t done, std::uint64_t total) {
    const Instant now = Clock::now();
    if (now - start_ < 2s || (shown_ != start_ && now - shown_ < (is_terminal_ ? 250ms : 15000ms)))
      return;
    shown_ = now;
    const double share = static_cast<double>(done) / static_cast<double>(total);
    const std::string line =
        fmt::format("stoker: {}: {:.0f}% of {} rows, {:.0f} s left", stage_, 100 * share,
                    format_count(total), Seconds(now - start_).count() * (1 - share) / share);
    std::fprintf(stderr, is_terminal_ ? "\r%s\x1b[K" : "%s\n", line.c_str());
  }

 private:
  std::string stage_;
  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  Instant start_ = Clock::now();
  Instant shown_ = start_;
};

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
  ProgressLine progress(stage);
  for (std::uint64_t done = 0; done < table.summary.count;) {
    const Batch batch = pipeline.next();
    consume(batch);
    progress.update(done += batch.size(), table.summary.count);
    stream.crew.allow_interruption();
  }
}

}  // namespace stoker
