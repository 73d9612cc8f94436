#include "client/opening/opening_pass.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "client/link/progress_display.hpp"
#include "client/opening/packed_batch.hpp"
#include "client/running/pipeline.hpp"
#include "client/running/shared_record.hpp"
#include "common/arithmetic.hpp"
#include "common/plan/parts.hpp"
#include "common/plan/planner.hpp"
#include "common/plan/sample_table.hpp"
#include "common/protocol/documents.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kBatchBytes = 1 * kMiB;
constexpr std::uint64_t kMostBatchRows = 16384;

Plan plan_pass(const Surveyed& stream, const std::vector<FieldPlan>& fields,
               const SampleSummary& samples, std::uint64_t& spare_bytes) {
  std::uint64_t row_bytes = 1;
  for (const FieldPlan& field : fields) row_bytes += std::min(field.row_bytes(), kBatchBytes);
  StreamSpec keys{
      .samples = {.patch = stream.patch()},
      .batch_size = std::clamp<std::uint64_t>(kBatchBytes / row_bytes, 1, kMostBatchRows),
      .shuffle = Shuffle::kOff,
      .is_single_pass = true,
      .workers = stream.spec.workers,
      .cpus = stream.spec.cpus};
  for (;; spare_bytes = spare_bytes > kMiB ? spare_bytes / 2 : 0) {
    keys.memory_bytes = stream.spec.memory_bytes - spare_bytes;
    try {
      return make_plan(keys, stream.survey, samples, fields, stream.crew.usable_cores());
    } catch (const SpecError&) {
      if (spare_bytes == 0) throw;
    }
  }
}

// Of its batches. Sums are left out, as their total is shared.
SharedRecord record_of_pass(const Surveyed& stream, const Plan& plan,
                            const std::vector<FieldPlan>& fields, std::uint64_t spare_bytes) {
  const std::uint64_t room_bytes =
      fields.front().product == Product::kMoments
          ? 0
          : stream.crew.sharing.make_room_beside(plan.memory_bytes + spare_bytes);
  const Plan question{.samples = plan.samples,
                      .batch_size = plan.batch_size,
                      .patch = plan.patch,
                      .fields = fields};
  return {stream.crew, "batches\n" + encode_plan(question), plan.steps_per_epoch,
          saturating_product(plan.steps_per_epoch, 2 * plan.buffer_bytes), room_bytes};
}

Parts parts_in_pass(const Surveyed& stream) {
  const PartList& list = stream.survey.parts;
  return {list.starts, list.homes, list.dims, stream.patch()};
}

bool has_any_of(const RowSet& rows, RowRange range) {
  return rows.count_before(range.end) > rows.count_before(range.first);
}

}  // namespace

void make_opening_pass(const Surveyed& stream, const std::vector<FieldPlan>& fields,
                       const RowSet& rows, const std::string& stage,
                       const std::function<void(const Batch&)>& consume) {
  std::uint64_t spare_bytes = std::min(rows.bytes(), stream.spec.memory_bytes / 2);
  make_opening_pass(stream, fields, rows, stage, spare_bytes, consume);
}

void make_opening_pass(const Surveyed& stream, const std::vector<FieldPlan>& fields,
                       const RowSet& rows, const std::string& stage, std::uint64_t& spare_bytes,
                       const std::function<void(const Batch&)>& consume) {
  if (rows.empty()) return;
  SampleTable table = make_sample_table(
      rows, {}, {}, {}, [&](std::uint64_t /*bytes*/) { stream.crew.allow_interruption(); });
  table.summary.volume = volume_of(stream, rows);
  const Plan plan = plan_pass(stream, fields, table.summary, spare_bytes);
  SharedRecord record = record_of_pass(stream, plan, fields, spare_bytes);
  std::optional<Pipeline> pipeline;
  ProgressDisplay display = display_for_a_wait();
  const std::string task = fmt::format("{}, in {} rows", stage, format_count(table.summary.count));
  for (std::uint64_t number = 0, done = 0; done < table.summary.count; ++number) {
    const auto recorded = pipeline ? std::nullopt : record.await(number, stage);
    if (!recorded && !pipeline)
      pipeline.emplace(stream.crew, stream.survey, plan, table, stage, number);
    const Batch batch = recorded ? unpack_batch(*recorded) : pipeline->next();
    if (record.is_leading()) {
      const std::vector<std::uint64_t> packed = pack_batch(batch);
      record.put(number, std::as_bytes(std::span(packed)));
    }
    consume(batch);
    display.show_count(task, done += batch.size(), table.summary.count);
    stream.crew.allow_interruption();
  }
}

std::optional<Patch> Surveyed::patch() const {
  return is_tiled ? survey.patch->as_tiling() : survey.patch;
}

RowSet tiles_of(const Surveyed& stream, const RowSet& rows) {
  const Parts boxes(stream.survey);
  const Parts tiles = parts_in_pass(stream.tiled());
  RowSet::Builder wanted;
  for (std::uint64_t part = 0; part < boxes.size(); ++part) {
    if (has_any_of(rows, boxes.rows(part))) wanted.add(tiles.rows(part));
  }
  return std::move(wanted).finish();
}

std::uint64_t volume_of(const Surveyed& stream, const RowSet& rows) {
  if (!stream.survey.patch) return 0;
  const Parts parts = parts_in_pass(stream);
  std::uint64_t volume = 0;
  for (std::uint64_t part = 0; part < parts.size(); ++part) {
    if (has_any_of(rows, parts.rows(part))) volume += std::min(parts.volume(part), ~volume);
  }
  return volume;
}

}  // namespace stoker
