#include "client/running/read_ahead.hpp"

#include <algorithm>

#include "common/plan/pooling.hpp"

namespace stoker {

static_assert(kMostPrefetch + kMostCacheParts + PoolPlan::kSlots * kMostPoolParts <
              Board::kEntries);

std::optional<std::uint32_t> ReadAhead::ready_buffer() {
  post_batches(std::max(depth_, 1U));
  if (posted_.empty() || !is_ready(posted_.front())) return std::nullopt;
  return posted_.front().buffer;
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
  if (!taken_ && !ring_.has_free_buffer()) {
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
  post_loads({.kind = WorkKind::kLoadCache, .parts = plan_.pools.cache_parts},
             cache_.emplace(Loads{}));
}

void ReadAhead::post_batches(std::uint32_t most) {
  collect_finished();
  if (most == 0 || !abandoned_batches_.empty() || !abandoned_loads_.empty()) return;
  post_cache();
  most = std::min(most, kMostPrefetch / plan_.batch_parts);

  const bool has_pools = plan_.pools.count > 0;
  while (posted_.size() < most && ring_.has_free_buffer()) {
    const std::uint64_t number = next_number_ + posted_.size();
    std::uint64_t after_loads = cache_->last_serial;
    if (has_pools) {
      const PoolRange pools = pools_of_batch(plan_, number);
      if (!post_pool(pools.first) || !post_pool(pools.last)) break;
      for (const PoolSlot& slot : slots_) {
        if (slot.pool && pools.contains(*slot.pool)) {
          after_loads = std::max(after_loads, slot.loads.last_serial);
        }
      }
    }
    const std::uint32_t buffer = ring_.take_buffer();
    PostedBatch& batch = posted_.emplace_back(PostedBatch{{}, buffer, after_loads});
    for (std::uint32_t part = 0; part < plan_.batch_parts; ++part)
      batch.parts.push_back(
          board_.post({WorkKind::kBatch, buffer, number, part, plan_.batch_parts}, after_loads));
  }
  if (has_pools && plan_.prefetch > 0) {
    const std::uint64_t pool = pools_of_batch(plan_, next_number_ + posted_.size()).first;
    if (post_pool(pool)) post_pool(pool + 1);
  }
}

bool ReadAhead::post_pool(std::uint64_t pool) {
  PoolSlot& slot = slots_[pool % slots_.size()];
  if (slot.pool == pool) return true;
  if (slot.pool && (!slot.loads.unfinished.empty() || is_pool_in_use(*slot.pool))) return false;
  slot.pool = pool;
  post_loads({.kind = WorkKind::kLoadPool, .number = pool, .parts = plan_.pools.parts}, slot.loads);
  return true;
}

void ReadAhead::post_loads(Work work, Loads& loads) {
  for (work.part = 0; work.part < work.parts; ++work.part) {
    loads.last_serial = loads.unfinished.emplace_back(board_.post(work)).serial;
  }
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
