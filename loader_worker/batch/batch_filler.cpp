#include "loader_worker/batch/batch_filler.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "common/arithmetic.hpp"
#include "common/text.hpp"
#include "loader_worker/batch/gather.hpp"
#include "loader_worker/decode/convert.hpp"

namespace stoker {
namespace {

// A smaller batch reaches the consumer sooner through the processor's caches.
constexpr std::uint64_t kLeastStreamedBufferBytes = 1 * kMiB;
// Rows are gathered for conversion this much at a time, so that they stay in the nearest cache.
constexpr std::uint64_t kConvertedSliceBytes = 16 * kKiB;
constexpr std::uint64_t kCopiedSliceBytes = 4 * kMiB;

}  // namespace

BatchFiller::BatchFiller(const Plan& plan, const Catalog& catalog, const Pools& pools,
                         int ring_segment, Pulse& pulse)
    : plan_(plan),
      catalog_(catalog),
      pools_(pools),
      pulse_(pulse),
      ring_(ring_segment),
      streaming_(plan.buffer_bytes >= kLeastStreamedBufferBytes),
      staging_(plan.fields.size()) {}

void BatchFiller::fill(const Work& work, SampleOrder& order, RowReader& reader) {
  const BatchOrder& batch = order.batch(work.number);
  std::byte* buffer = ring_.bytes().data() + work.buffer * plan_.buffer_bytes;
  std::memcpy(buffer, batch.rows.data(), batch.rows.size() * sizeof(std::uint64_t));
  read_by_row(buffer, batch.rows, reader);

  for (std::size_t index = 0; index < plan_.fields.size(); ++index) {
    const FieldPlan& field = plan_.fields[index];
    if (field.access == Access::kByRow || field.row_bytes() == 0) continue;
    const Samples all{index, buffer + field.buffer_offset, batch.rows};
    if (field.access == Access::kCached) {
      gather(all, pools_.rows_of(field, 0), batch.rows);
      continue;
    }
    const std::span<const std::uint64_t> places = batch.places;
    const std::size_t split = batch.in_first_pool;
    gather(all.part(field, 0, split), pools_.rows_of(field, batch.pools.first),
           places.first(split));
    gather(all.part(field, split, places.size() - split), pools_.rows_of(field, batch.pools.last),
           places.subspan(split));
  }
}

void BatchFiller::read_by_row(std::byte* buffer, std::span<const std::uint64_t> rows,
                              RowReader& reader) {
  if (std::ranges::count(plan_.fields, Access::kByRow, &FieldPlan::access) == 0) return;
  runs_.clear();
  for (std::uint64_t place = 0; place < rows.size(); ++place) {
    if (!runs_.empty() && runs_.back().end_row() == rows[place]) {
      ++runs_.back().rows;
    } else {
      runs_.push_back({rows[place], 1, place});
    }
  }
  // In the file's order, so that rows of one chunk share its decoding.
  std::ranges::sort(runs_, {}, &RowRun::first_row);

  reader.begin();
  for (std::size_t index = 0; index < plan_.fields.size(); ++index) {
    const FieldPlan& field = plan_.fields[index];
    if (field.access != Access::kByRow) continue;
    reader.add(
        field.conversion.is_copy()
            ? RowTarget{index, buffer + field.buffer_offset, streaming_}
            : RowTarget{index,
                        staging_[index].reserve(plan_.batch_size * field.row_bytes()).data()},
        runs_);
  }
  reader.finish();
  for (std::size_t index = 0; index < plan_.fields.size(); ++index) {
    const FieldPlan& field = plan_.fields[index];
    if (field.access != Access::kByRow || field.conversion.is_copy()) continue;
    pulse_.step(rows.size() * field.sample_bytes());
    convert({index, buffer + field.buffer_offset, rows}, staging_[index].reserve(0).data());
  }
}

void BatchFiller::gather(const Samples& samples, const std::byte* pool,
                         std::span<const std::uint64_t> places) {
  const FieldPlan& field = plan_.fields[samples.field];
  const std::uint64_t row_bytes = field.row_bytes();
  const bool is_copy = field.conversion.is_copy();
  const std::size_t slice =
      std::max<std::uint64_t>(1, (is_copy ? kCopiedSliceBytes : kConvertedSliceBytes) / row_bytes);
  for (std::size_t first = 0; first < places.size(); first += slice) {
    const std::size_t count = std::min(slice, places.size() - first);
    const Samples part = samples.part(field, first, count);
    pulse_.step(count * row_bytes);
    if (is_copy) {
      gather_rows(part.target, pool, row_bytes, places.subspan(first, count), streaming_);
    } else if (count == 1) {
      convert(part, pool + places[first] * row_bytes);
    } else {
      std::byte* staging = staging_[samples.field].reserve(slice * row_bytes).data();
      gather_rows(staging, pool, row_bytes, places.subspan(first, count), false);
      convert(part, staging);
    }
  }
}

void BatchFiller::convert(const Samples& samples, const std::byte* stored) const {
  const FieldPlan& field = plan_.fields[samples.field];
  const std::uint64_t row_values = element_count(field.shape);
  const auto misfit =
      convert_values(field.conversion, samples.target, stored, samples.rows.size() * row_values);
  if (!misfit) return;
  const std::uint64_t row = samples.rows[misfit->index / row_values];
  const auto sources = catalog_.sources_of(samples.field);
  const Source& source = *std::ranges::upper_bound(sources, row, {}, &Source::end_row);
  throw DataError(fmt::format(
      R"({} gives {} in row {}, which doesn't fit {}. Give field "{}" a "dtype" that holds it.)",
      catalog_.describe(source), misfit->value, format_count(row - source.first_row),
      dtype_name(field.conversion.to), field.name));
}

}  // namespace stoker
