#include "loader_worker/steps/batch_filler.hpp"

#include <algorithm>
#include <cstring>

#include "common/arithmetic.hpp"
#include "loader_worker/steps/gather.hpp"

namespace stoker {
namespace {

// A smaller batch reaches the consumer sooner through the processor's caches.
constexpr std::uint64_t kLeastStreamedBufferBytes = 256 * kKiB;
// Samples are gathered and mapped this much at a time, so that they stay in the nearest cache.
constexpr std::uint64_t kMappedSliceBytes = 16 * kKiB;
constexpr std::uint64_t kCopiedSliceBytes = 256 * kKiB;

std::size_t slice_samples(const FieldPlan& field) {
  const bool is_untouched = field.is_copy() && !field.refuses_missing;
  return std::max<std::uint64_t>(
      1, (is_untouched ? kCopiedSliceBytes : kMappedSliceBytes) / field.stored_sample_bytes());
}

}  // namespace

BatchFiller::BatchFiller(const Plan& plan, const Catalog& catalog, const Pools& pools,
                         int ring_segment, Pulse& pulse)
    : plan_(plan), pools_(pools), pulse_(pulse), ring_(ring_segment) {
  for (const FieldPlan& field : plan.fields) {
    if (field.row_bytes() == 0) continue;
    const bool streaming =
        plan.buffer_bytes >= kLeastStreamedBufferBytes && field.is_copy() && !field.refuses_missing;
    fields_.push_back(
        {field, ValueMapper(field, catalog, scratch_), streaming, {}, staging_bytes_});
    if (field.access == Access::kByRow && !field.is_copy())
      staging_bytes_ += round_up(plan.batch_size * field.stored_sample_bytes(), 64);
  }
}

void BatchFiller::fill(const Work& work, SampleOrder& order, RowReader& reader) {
  const BatchOrder& batch = order.batch(work.number);
  std::byte* buffer = ring_.bytes().data() + work.buffer * plan_.buffer_bytes;
  std::memcpy(buffer, batch.rows.data(), batch.rows.size() * sizeof(std::uint64_t));
  for (Field& field : fields_) field.mapper.begin(buffer + field.plan.buffer_offset, batch.rows);

  read_by_row(batch.rows, reader);
  const std::span<const std::uint64_t> places = batch.places;
  for (Field& field : fields_) {
    if (field.plan.access == Access::kCached) {
      gather(field, pools_.rows_of(field.plan, 0), batch.rows, plan_.samples.first_row);
    } else if (field.plan.access == Access::kPooled) {
      gather(field, pools_.rows_of(field.plan, batch.pools.first),
             places.first(batch.in_first_pool), 0);
      gather(field, pools_.rows_of(field.plan, batch.pools.last),
             places.subspan(batch.in_first_pool), 0);
    }
    field.mapper.end();
  }
}

void BatchFiller::read_by_row(std::span<const std::uint64_t> rows, RowReader& reader) {
  std::byte* staging = staging_.reserve(staging_bytes_).data();
  reader.begin();
  for (Field& field : fields_) {
    if (field.plan.access != Access::kByRow) continue;
    list_runs(field, rows);
    std::byte* target =
        field.plan.is_copy() ? field.mapper.target() : staging + field.staging_offset;
    reader.add({field.plan.surveyed, field.plan.held, target, field.streaming}, field.runs);
  }
  reader.finish();

  for (Field& field : fields_) {
    if (field.plan.access != Access::kByRow) continue;
    const std::size_t slice = slice_samples(field.plan);
    const std::uint64_t sample_bytes = field.plan.stored_sample_bytes();
    for (std::size_t first = 0; first < rows.size(); first += slice) {
      const std::size_t count = std::min(slice, rows.size() - first);
      pulse_.step(count * sample_bytes);
      if (field.plan.is_copy()) {
        field.mapper.check(count);
      } else {
        field.mapper.map(staging + field.staging_offset + first * sample_bytes, count);
      }
    }
  }
}

void BatchFiller::list_runs(Field& field, std::span<const std::uint64_t> rows) {
  const Selection& selection = field.plan.selection;
  const std::uint64_t together = selection.rows_in_run();
  field.runs.clear();
  std::uint64_t place = 0;
  for (const std::uint64_t first_row : rows) {
    for (std::uint64_t step = 0; step < selection.extent; step += together, place += together) {
      const std::uint64_t row = selection.row(first_row, step);
      if (!field.runs.empty() && field.runs.back().end_row() == row) {
        field.runs.back().rows += together;
      } else {
        field.runs.push_back({row, together, place});
      }
    }
  }
  // In the file's order, so that rows of one chunk share its decoding.
  std::ranges::sort(field.runs, {}, &RowRun::first_row);
}

void BatchFiller::gather(Field& field, const std::byte* pool, std::span<const std::uint64_t> places,
                         std::uint64_t base) {
  const FieldPlan& plan = field.plan;
  const std::uint64_t items_in_sample = plan.selection.runs();
  const Gather from{pool, plan.row_bytes(), plan.stored_sample_bytes() / items_in_sample,
                    field.streaming};
  const std::size_t slice = slice_samples(plan);
  for (std::size_t first = 0; first < places.size(); first += slice) {
    const std::size_t count = std::min(slice, places.size() - first);
    std::span<const std::uint64_t> items = places.subspan(first, count);
    if (plan.selection.offset != base || items_in_sample > 1) {
      places_.clear();
      for (const std::uint64_t place : items) {
        for (std::uint64_t step = 0; step < items_in_sample; ++step)
          places_.push_back(plan.selection.row(place, step) - base);
      }
      items = places_;
    }
    pulse_.step(items.size() * from.item_bytes);
    if (plan.is_copy()) {
      gather_items(from, items, field.mapper.target());
      field.mapper.check(count);
    } else if (items.size() == 1) {
      field.mapper.map(pool + items.front() * from.row_bytes, 1);
    } else {
      std::byte* staging = staging_.reserve(slice * plan.stored_sample_bytes()).data();
      gather_items(from, items, staging);
      field.mapper.map(staging, count);
    }
  }
}

}  // namespace stoker
