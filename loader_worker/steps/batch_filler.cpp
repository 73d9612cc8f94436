#include "loader_worker/steps/batch_filler.hpp"

#include <algorithm>
#include <cstring>

#include <fmt/format.h>
#include "common/arithmetic.hpp"
#include "common/error.hpp"
#include "common/plan/schedule.hpp"
#include "loader_worker/steps/gather.hpp"

namespace stoker {
namespace {

// Samples are gathered and mapped this much at a time, so that they stay in the nearest cache.
constexpr std::uint64_t kMappedSliceBytes = 16 * kKiB;
constexpr std::uint64_t kCopiedSliceBytes = 256 * kKiB;
constexpr std::uint64_t kRecordSliceBytes = 128 * kKiB;
// Larger samples are mapped from where they are held.
constexpr std::uint64_t kLargestGatheredBytes = 1 * kKiB;
// Of all fields, in a slice of samples that are not plain.
constexpr std::uint64_t kMostSliceSteps = 8192;
constexpr std::uint64_t kTakenTogetherBytes = 2 * kMiB;

std::size_t slice_samples(const FieldPlan& field) {
  const bool is_untouched = field.is_copy() && !field.refuses_missing;
  return std::max<std::uint64_t>(
      1, (is_untouched ? kCopiedSliceBytes : kMappedSliceBytes) / field.stored_sample_bytes());
}

bool can_map_as_read(const FieldPlan& field, const Catalog& catalog) {
  const auto suits = [&](const Source& source) {
    return can_feed_sink(catalog.layout_of(source), !field.steps.has_any<Columns>());
  };
  return field.product == Product::kValues && field.holding.layers.empty() &&
         std::ranges::all_of(catalog.sources_of(field.surveyed), suits);
}

}  // namespace

BatchFiller::BatchFiller(const Plan& plan, const Catalog& catalog, const SampleMap& samples,
                         const Parts& parts, Pools& pools, FieldReader& reader, int ring_segment,
                         Pulse& pulse)
    : plan_(plan),
      catalog_(catalog),
      samples_(samples),
      pools_(pools),
      reader_(reader),
      pulse_(pulse),
      ring_(ring_segment),
      geometry_(plan, samples, parts) {
  for (const FieldPlan& field : plan.delivered()) {
    if (!field.is_plain()) cut_fields_.emplace_back(plan, field, catalog, means_, scratch_);
    if (!field.is_plain() || field.row_bytes() == 0) continue;
    record_bytes_ = std::max(record_bytes_, field.record_bytes);
    const bool streaming =
        plan.buffer_bytes >= kLeastStreamedBufferBytes && field.is_copy() && !field.refuses_missing;
    Field& added = fields_.emplace_back(Field{
        field, ValueMapper(field, catalog, scratch_.steps), streaming, {}, {}, staging_bytes_});
    if (field.access != Access::kByRow || field.is_copy()) continue;
    if (can_map_as_read(field, catalog)) {
      added.sink = [&added](const ValuesInPlace& read) { map_as_read(added, read); };
    } else {
      staging_bytes_ +=
          round_up(divide_up(plan.batch_size, plan.batch_parts) * field.stored_sample_bytes(), 64);
    }
  }
}

void BatchFiller::fill(const Work& work) {
  const BatchOrder& batch = pools_.batch(work.number);
  const RowRange samples{share_start(batch.rows.size(), work.part, work.parts),
                         share_start(batch.rows.size(), work.part + 1, work.parts)};
  std::byte* buffer = buffer_of(work);
  std::memcpy(buffer + samples.first * sizeof(std::uint64_t), batch.rows.data() + samples.first,
              samples.size() * sizeof(std::uint64_t));
  pools_.is_cache_ready = !work.is_early;
  if (!work.is_early && !fields_.empty()) fill_plain(buffer, batch, samples);
  std::deque<CutMapper>& cut_fields = work.is_early ? all_as_cuts() : cut_fields_;
  if (cut_fields.empty()) return;
  geometry_.begin(batch_positions(plan_, work.number).pass, batch.rows);
  fill_cut(cut_fields, buffer, batch, samples, false);
}

std::deque<CutMapper>& BatchFiller::all_as_cuts() {
  for (const FieldPlan& field : plan_.delivered().subspan(all_as_cuts_.size()))
    all_as_cuts_.emplace_back(plan_, field, catalog_, means_, scratch_);
  return all_as_cuts_;
}

void BatchFiller::take(const Work& work) {
  std::byte* buffer = buffer_of(work);
  const auto* rows = reinterpret_cast<const std::uint64_t*>(buffer);
  const BatchOrder batch{{rows, rows + work.samples}};
  for (const std::uint64_t row : batch.rows) {
    if (row < plan_.samples.end_row && samples_.has_sample_at(row)) continue;
    throw SpecError(fmt::format(
        "this stream has no sample with the index {}. Take those of batch.indices.", row));
  }
  pools_.is_cache_ready = true;
  geometry_.begin(work.number, batch.rows);
  fill_cut(all_as_cuts(), buffer, batch, {0, work.samples}, true);
}

void BatchFiller::fill_cut(std::deque<CutMapper>& fields, std::byte* buffer,
                           const BatchOrder& batch, RowRange samples, bool is_taken) {
  const std::uint64_t staged_together = std::max(
      plan_.bytes_staged_together, is_taken || !pools_.is_cache_ready ? kTakenTogetherBytes : 0);
  std::uint64_t steps = 0;
  for (CutMapper& field : fields) {
    field.begin(buffer, is_taken);
    steps += field.plan().selection.extent;
  }
  const bool skips_whole = std::ranges::all_of(fields, &CutMapper::skips_whole_samples);
  for (RowRange slice{samples.first, samples.first}; slice.end < samples.end;
       slice.first = slice.end) {
    std::uint64_t staged = 0;
    while (slice.end < samples.end && slice.size() * steps < kMostSliceSteps &&
           staged <= staged_together) {
      const std::size_t sample = slice.end++;
      if (skips_whole && geometry_.has_no_padded_step(sample)) continue;
      staged = 0;
      for (CutMapper& field : fields) {
        field.add_sample(batch, sample);
        staged += field.staged_bytes();
      }
    }
    cut_staging_.reset(staged);
    reader_.begin();
    for (CutMapper& field : fields) field.request();
    reader_.finish();
    for (CutMapper& field : fields) field.map(batch, slice, pulse_);
  }
  for (CutMapper& field : fields) field.end();
}

void BatchFiller::fill_plain(std::byte* buffer, const BatchOrder& batch, RowRange samples) {
  const auto rows = std::span(batch.rows).subspan(samples.first, samples.size());
  for (Field& field : fields_)
    field.mapper.begin(
        buffer + field.plan.buffer_offset + samples.first * field.plan.sample_bytes(), rows);
  read_by_row(rows);
  gather_records(rows);
  const std::span<const std::uint64_t> places = batch.places;
  const std::uint64_t in_first_pool =
      std::clamp<std::uint64_t>(batch.in_first_pool, samples.first, samples.end);
  for (Field& field : fields_) {
    if (field.plan.access == Access::kPooled) {
      gather(field, pools_.rows_of(field.plan, batch.pools.first),
             places.subspan(samples.first, in_first_pool - samples.first), 0);
      gather(field, pools_.rows_of(field.plan, batch.pools.last),
             places.subspan(in_first_pool, samples.end - in_first_pool), 0);
    } else if (field.plan.access != Access::kByRow && field.plan.record_bytes == 0) {
      gather(field, pools_.rows_of(field.plan, 0), rows, field.plan.cached_rows.first);
    }
    field.mapper.end();
  }
}

// A few at a time, so that later fields find them in the processor's cache.
void BatchFiller::gather_records(std::span<const std::uint64_t> rows) {
  if (record_bytes_ == 0) return;
  const std::size_t slice = divide_up(kRecordSliceBytes, round_up(record_bytes_, 64));
  for (std::size_t first = 0; first < rows.size(); first += slice) {
    for (Field& field : fields_) {
      if (field.plan.record_bytes == 0) continue;
      gather(field, pools_.rows_of(field.plan, 0),
             rows.subspan(first, std::min(slice, rows.size() - first)),
             field.plan.cached_rows.first);
    }
  }
}

void BatchFiller::map_as_read(Field& field, const ValuesInPlace& read) {
  const std::uint64_t bytes = read.count * dtype_size(field.plan.held);
  const std::uint64_t slice = divide_up(kMappedSliceBytes, bytes);
  for (std::uint64_t row = 0; row < read.rows.rows; row += slice) {
    field.mapper.map_in_place(read.values + row * bytes, read.rows.first_row + row,
                              read.rows.place + row, read.first_value,
                              std::min(slice, read.rows.rows - row) * read.count);
  }
}

void BatchFiller::read_by_row(std::span<const std::uint64_t> rows) {
  std::byte* staging = staging_.reserve(staging_bytes_).data();
  reader_.begin();
  for (Field& field : fields_) {
    if (field.plan.access != Access::kByRow) continue;
    list_runs(field, rows);
    if (field.sink) {
      reader_.rows().add(
          {.field = field.plan.surveyed, .dtype = field.plan.held, .sink = &field.sink},
          field.runs);
      continue;
    }
    std::byte* target =
        field.plan.is_copy() ? field.mapper.target() : staging + field.staging_offset;
    reader_.add_rows({field.plan, catalog_}, {target}, field.runs, {}, field.streaming);
  }
  reader_.finish();

  for (Field& field : fields_) {
    if (field.plan.access != Access::kByRow || field.sink) continue;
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
  const Gather from{pool, plan.held_stride(), plan.stored_sample_bytes() / items_in_sample,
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
    } else if (items_in_sample == 1 && from.item_bytes > kLargestGatheredBytes) {
      for (std::size_t index = 0; index < count; ++index) {
        const std::uint64_t coming = places[std::min(first + index + 1, places.size() - 1)];
        foresee_item(from, plan.selection.row(coming) - base);
        field.mapper.map(pool + items[index] * from.row_bytes, 1);
      }
    } else {
      std::byte* staging = staging_.reserve(slice * plan.stored_sample_bytes()).data();
      gather_items(from, items, staging);
      field.mapper.map(staging, count);
    }
  }
}

}  // namespace stoker
