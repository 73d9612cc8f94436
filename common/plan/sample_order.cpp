#include "common/plan/sample_order.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/error.hpp"
#include "common/plan/permutation.hpp"
#include "common/search.hpp"

namespace stoker {

void place_in_pools(const Plan& plan, std::uint64_t number, BatchOrder& batch) {
  const Positions positions = batch_positions(plan, number);
  batch.pools = pools_of_batch(plan, number);
  const Positions held = pool_positions(plan, batch.pools.first);
  batch.in_first_pool = std::min(positions.end(), held.end()) - positions.first;
  batch.places.resize(positions.count);
  const std::span<std::uint64_t> places = batch.places;
  std::iota(places.begin(), places.end(), positions.first - held.first);
  for (std::uint64_t& place : places.subspan(batch.in_first_pool)) place -= held.count;
  if (plan.order != Order::kPooled) return;
  // A repeat stays last.
  Permutation(held.count - held.padding,
              derive_key({key_for(Purpose::kSamplesOfPool, plan, held.pass), held.first}))
      .fill(positions.first - held.first, places.first(positions.count - positions.padding));
}

SampleOrder::SampleOrder(const Plan& plan, SampleMap samples,
                         std::vector<std::uint64_t> block_starts)
    : plan_(plan), samples_(std::move(samples)), block_starts_(std::move(block_starts)) {}

const BatchOrder& SampleOrder::batch(std::uint64_t number) {
  const Positions positions = batch_positions(plan_, number);
  batch_.rows.resize(positions.count);
  if (plan_.pools.count == 0) {
    const std::uint64_t key = key_for(Purpose::kDraws, plan_, positions.pass);
    if (plan_.order == Order::kGlobal) {
      Permutation(plan_.samples.count, key_for(Purpose::kAllSamples, plan_, positions.pass))
          .fill(positions.first, batch_.rows);
      samples_.find_rows(batch_.rows, key);
    } else {
      list_rows_in_order(positions, key);
    }
    return batch_;
  }

  place_in_pools(plan_, number, batch_);
  locate(batch_.pools.first, 0, batch_.in_first_pool);
  locate(batch_.pools.last, batch_.in_first_pool, positions.count);
  return batch_;
}

void SampleOrder::list_rows_in_order(const Positions& positions, std::uint64_t key) {
  std::uint64_t* next = batch_.rows.data();
  samples_.for_each_run(
      positions.first, positions.count, key, [&](std::uint64_t row, std::uint64_t samples) {
        const std::uint64_t stride = plan_.samples.window.stride;
        for (std::uint64_t& value : std::span(std::exchange(next, next + samples), samples))
          value = std::exchange(row, row + stride);
      });
}

void SampleOrder::locate(std::uint64_t pool, std::size_t first, std::size_t end) {
  const std::span<const Segment> segments = known_pool(pool).segments;
  const std::uint64_t stride = plan_.samples.window.stride;
  for (std::size_t index = first; index < end; ++index) {
    const Segment* segment = last_up_to(segments, &Segment::first_sample, batch_.places[index]);
    const std::uint64_t rows_on = (batch_.places[index] - segment->first_sample) * stride;
    batch_.rows[index] = segment->first_row + rows_on;
    batch_.places[index] = segment->place + rows_on;
  }
}

const SampleOrder::KnownPool& SampleOrder::known_pool(std::uint64_t number) {
  KnownPool& pool = pools_[number % pools_.size()];
  if (pool.number == number) return pool;
  pool.segments.clear();
  pool.runs.clear();
  pool.samples = 0;
  const Positions held = pool_positions(plan_, number);
  const std::uint64_t key = key_for(Purpose::kDraws, plan_, held.pass);
  if (plan_.order == Order::kPooled) {
    if (line_pass_ != held.pass) line_ = lay_out_blocks(plan_, samples_, block_starts_, held.pass);
    line_pass_ = held.pass;
    for (const Block* block = last_up_to<Block>(line_, &Block::position, held.first);
         pool.samples < held.count; ++block) {
      const std::uint64_t skipped = held.first + pool.samples - block->position;
      add_draws(pool, block->first_draw + skipped,
                std::min(block->draws - skipped, held.count - pool.samples), key);
    }
  } else {
    add_draws(pool, held.first, held.count, key);
  }
  require(pool.runs.back().end_place() <= plan_.pools.rows, "a pool has room for its rows");
  pool.number = number;
  return pool;
}

void SampleOrder::add_draws(KnownPool& pool, std::uint64_t first, std::uint64_t count,
                            std::uint64_t key) const {
  const Window& window = plan_.samples.window;
  samples_.for_each_run(first, count, key, [&](std::uint64_t row, std::uint64_t samples) {
    if (window.stride <= window.span()) return add_samples(pool, row, samples);
    // Windows with gaps between them are held without the gaps.
    for (; samples > 0; --samples, row += window.stride) add_samples(pool, row, 1);
  });
}

void SampleOrder::add_samples(KnownPool& pool, std::uint64_t row, std::uint64_t samples) const {
  const Window& window = plan_.samples.window;
  const std::uint64_t first = std::max(row - std::min(row, window.before), plan_.samples.first_row);
  const std::uint64_t end = std::min(
      row + (samples - 1) * window.stride + window.span() - window.before, plan_.samples.end_row);
  if (pool.runs.empty() || first < pool.runs.back().first_row ||
      first > pool.runs.back().end_row()) {
    pool.runs.push_back({first, 0, pool.runs.empty() ? 0 : pool.runs.back().end_place()});
  }
  RowRun& run = pool.runs.back();
  run.rows = std::max(run.rows, end - run.first_row);
  pool.segments.push_back({pool.samples, row, run.place + (row - run.first_row)});
  pool.samples += samples;
}

}  // namespace stoker
