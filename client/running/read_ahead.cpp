#include "client/running/read_ahead.hpp"

#include <algorithm>

#include "common/plan/pooling.hpp"

namespace stoker {

static_assert(kMostPrefetch + kMostCacheParts + PoolPlan::kSlots * (kMostPoolParts + 1) <
              Board::kEntries);

std::optional<std::uint32_t> ReadAhead::ready_buffer() {
  post_batches(std::max(depth_, 1U));
  if (!posted_.empty() && is_ready(posted_.front())) return posted_.front().buffer;
  announce();
  return std::nullopt;
}

void ReadAhead::announce() {
  if (unannounced_ > 0) board_.work_bell.ring(std::exchange(unannounced_, 0));
}

bool ReadAhead::is_done(const PostedBatch& batch) const {
  return std::ranges::all_of(batch.parts,
                             [&](Ticket part) { return board_.state(part) == WorkState::kDone; });
}

bool ReadAhead::is_ready(const PostedBatch& batch) const {
  if (is_done(batch)) return true;
  // The first part's failure, whichever comes first.
  for (const Ticket part : batch.parts) {
    throw_failure(part);
    if (board_.state(part) != WorkState::kDone) break;
  }
  for (const Loads* loads : {&*cache_, &slots_[0].loads, &slots_[1].loads}) {
    for (const Ticket load : loads->unfinished) {
      if (load.serial <= batch.after_loads) throw_failure(load);
    }
  }
  return false;
}

std::optional<std::uint32_t> ReadAhead::taken_buffer(
    Work work, const std::function<void(std::uint32_t)>& prepare) {
  collect_finished();
  // It would be left waiting behind batches whose pool has failed.
  if ((!taken_ && !ring_.has_free_buffer()) || has_failed_pool()) {
    abandon_batches();
    collect_finished();
  }
  if (!taken_ && abandoned_batches_.empty() && abandoned_loads_.empty()) {
    post_cache();
    prepare(work.buffer = ring_.take_buffer());
    taken_ = {{board_.post(work, cache_->last_serial)}, work.buffer, cache_->last_serial};
  }
  return taken_ && is_ready(*taken_) ? std::optional(taken_->buffer) : std::nullopt;
}

bool ReadAhead::has_failed_pool() const {
  return std::ranges::any_of(slots_, [&](const PoolSlot& slot) {
    return std::ranges::any_of(slot.loads.unfinished, [&](Ticket load) {
      return board_.state(load) == WorkState::kFailed;
    });
  });
}

void ReadAhead::end_taking() {
  if (taken_) abandoned_batches_.push_back(*std::exchange(taken_, std::nullopt));
  collect_finished();
}

std::uint32_t ReadAhead::unfinished_loads() const {
  if (posted_.empty()) return 0;
  std::uint32_t count = 0;
  for (const Loads* loads : {&*cache_, &slots_[0].loads, &slots_[1].loads}) {
    count += std::ranges::count_if(
        loads->unfinished, [&](Ticket load) { return load.serial <= posted_.front().after_loads; });
  }
  return count;
}

void ReadAhead::advance() {
  for (const Ticket part : posted_.front().parts) board_.withdraw(part);
  posted_.pop_front();
  ++next_number_;
}

void ReadAhead::seek(std::uint64_t number) {
  if (number == next_number_) return;
  next_number_ = number;
  abandon_batches();
  for (PoolSlot& slot : slots_) {
    if (slot.loads.unfinished.empty()) continue;
    abandoned_loads_.insert(abandoned_loads_.end(), slot.loads.unfinished.begin(),
                            slot.loads.unfinished.end());
    slot = {};
  }
  top_up();
}

void ReadAhead::abandon_batches() {
  abandoned_batches_.insert(abandoned_batches_.end(), posted_.begin(), posted_.end());
  posted_.clear();
}

void ReadAhead::post_cache() {
  if (cache_) return;
  cache_.emplace(Loads{});
  for (Work work{.kind = WorkKind::kLoadCache, .parts = plan_.pools.cache_parts};
       work.part < work.parts; ++work.part)
    post_load(work, *cache_);
}

// Each waits for a further share of the loads, which would otherwise starve.
std::optional<std::uint64_t> ReadAhead::take_early_turn() {
  if (!is_cache_loading() || early_batches_ >= plan_.early_batches) return std::nullopt;
  const std::uint64_t parts = plan_.pools.cache_parts;
  return cache_->last_serial - parts + share_start(parts, early_batches_++, plan_.early_batches);
}

void ReadAhead::post_batches(std::uint32_t most) {
  collect_finished();
  if (most == 0 || !abandoned_batches_.empty() || !abandoned_loads_.empty()) return;
  post_cache();
  most = std::min(most, kMostPrefetch / plan_.batch_parts);

  const bool has_pools = plan_.pools.count > 0;
  while (posted_.size() < most && ring_.has_free_buffer()) {
    const std::uint64_t number = next_number_ + posted_.size();
    const std::optional<std::uint64_t> early_turn = take_early_turn();
    std::uint64_t after_loads = std::max(early_turn.value_or(cache_->last_serial), foreign_serial_);
    if (has_pools) {
      const PoolRange pools = pools_of_batch(plan_, number);
      if (!post_pool(pools.first) || !post_pool(pools.last)) break;
      for (const PoolSlot& slot : slots_) {
        if (slot.pool && pools.contains(*slot.pool)) {
          after_loads = std::max(after_loads, slot.loads.last_serial);
        }
      }
    }
    const bool wakes = !is_well_stocked(most);
    const std::uint32_t buffer = ring_.take_buffer();
    PostedBatch& batch = posted_.emplace_back(PostedBatch{{}, buffer, after_loads});
    Work work{WorkKind::kBatch, buffer, number, 0, plan_.batch_parts};
    work.is_early = early_turn.has_value();
    for (; work.part < work.parts; ++work.part)
      batch.parts.push_back(board_.post(work, after_loads, wakes));
    if (wakes) announce();
    if (!wakes) ++unannounced_;
  }
  if (posted_.size() < most) announce();
  if (has_pools && plan_.prefetch > 0) {
    const std::uint64_t pool = pools_of_batch(plan_, next_number_ + posted_.size()).first;
    if (post_pool(pool)) post_pool(pool + 1);
  }
}

// Waking a worker is most of what a batch costs a slow consumer, so that one wakes them for
// several.
bool ReadAhead::is_well_stocked(std::uint32_t depth) const {
  const std::uint32_t ready = depth - depth / 3;
  return depth >= 4 && plan_.batch_parts == 1 && plan_.distant_bytes == 0 &&
         posted_.size() >= ready && is_done(posted_[ready - 1]) && is_done(posted_.front());
}

bool ReadAhead::post_pool(std::uint64_t pool) {
  PoolSlot& slot = slots_[pool % slots_.size()];
  if (slot.pool == pool) return true;
  if (slot.pool && (!slot.loads.unfinished.empty() || is_pool_in_use(*slot.pool))) return false;
  const PoolSlot& other = slots_[(pool + 1) % slots_.size()];
  Work work{.kind = WorkKind::kLoadPool, .number = pool, .parts = plan_.pools.parts};
  work.has_carry_over =
      plan_.pools.carries_over && follows_within_pass(plan_, pool) && other.pool == pool - 1;
  slot = {.pool = pool};
  for (; work.part < work.parts; ++work.part) {
    // Halfway, it neither waits for the pool before nor holds up the one after.
    if (work.has_carry_over && work.part == work.parts / 2) {
      post_load({.kind = WorkKind::kCarryOver, .number = pool}, slot.loads,
                other.loads.last_serial);
      slot.carry_serial = slot.loads.last_serial;
    }
    post_load(work, slot.loads, other.carry_serial);
  }
  return true;
}

void ReadAhead::post_load(const Work& work, Loads& loads, std::uint64_t after_loads) {
  loads.last_serial = loads.unfinished.emplace_back(board_.post(work, after_loads)).serial;
}

void ReadAhead::collect_finished() {
  const auto withdraw_if_done = [&](Ticket load) {
    return board_.state(load) == WorkState::kDone && board_.withdraw(load);
  };
  if (cache_) std::erase_if(cache_->unfinished, withdraw_if_done);
  for (PoolSlot& slot : slots_) std::erase_if(slot.loads.unfinished, withdraw_if_done);

  for (PostedBatch& batch : abandoned_batches_)
    std::erase_if(batch.parts, [&](Ticket part) { return board_.withdraw(part); });
  std::erase_if(abandoned_batches_, [&](const PostedBatch& batch) {
    if (!batch.parts.empty()) return false;
    ring_.give_back(batch.buffer);
    return true;
  });
  // After the batches: a withdrawn load looks like a finished one to a batch that waits for it.
  std::erase_if(abandoned_loads_, [&](Ticket load) { return board_.withdraw(load); });
}

bool ReadAhead::is_pool_in_use(std::uint64_t pool) const {
  for (std::size_t ahead = 0; ahead < posted_.size(); ++ahead) {
    if (!is_done(posted_[ahead]) && pools_of_batch(plan_, next_number_ + ahead).contains(pool)) {
      return true;
    }
  }
  return false;
}

void ReadAhead::throw_failure(Ticket ticket) const {
  if (board_.state(ticket) != WorkState::kFailed) return;
  const Error failure = board_.failure(ticket);
  throw_error(failure.kind(), failure.what());
}

}  // namespace stoker
