#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include <functional>
#include "client/running/ring.hpp"
#include "common/plan/plan.hpp"
#include "common/plan/schedule.hpp"
#include "common/shm/board.hpp"

namespace stoker {

// Keeps the board stocked with the coming batches and the loads that they need. It never waits.
class ReadAhead {
 public:
  ReadAhead(const Plan& plan, Board& board, Ring& ring) : plan_(plan), board_(board), ring_(ring) {}

  std::uint64_t next_number() const { return next_number_; }
  std::size_t posted_batches() const { return posted_.size(); }

  // Posts as far ahead as the depth and the free buffers allow. At first that is the plan's.
  void top_up() { post_batches(depth_); }
  void set_depth(std::uint32_t batches) { depth_ = batches; }

  // Batches that are posted from now on also wait for the loads up to that one.
  void wait_also_for(std::uint64_t serial) { foreign_serial_ = serial; }

  // Of the loads that the next batch waits for.
  std::uint32_t unfinished_loads() const;
  bool is_cache_loading() const { return cache_ && !cache_->unfinished.empty(); }

  // The buffer that holds the next batch, once it is filled. Throws if it can't be.
  std::optional<std::uint32_t> ready_buffer();
  // Moves on. The ready buffer is now the caller's to give back to the ring.
  void advance();

  void seek(std::uint64_t number);

  // As ready_buffer, for work of the kind kTake. `prepare` writes its question into the buffer.
  // Batches make way for it, if they have all the buffers.
  std::optional<std::uint32_t> taken_buffer(Work work,
                                            const std::function<void(std::uint32_t)>& prepare);
  // The buffer goes back to the ring, once no worker has it.
  void end_taking();

 private:
  struct PostedBatch {
    std::vector<Ticket> parts;
    std::uint32_t buffer;
    std::uint64_t after_loads;
  };
  struct Loads {
    std::vector<Ticket> unfinished;
    std::uint64_t last_serial = 0;
  };
  struct PoolSlot {
    std::optional<std::uint64_t> pool;
    Loads loads;
    std::uint64_t carry_serial = 0;  // of the load that reads the other slot
  };

  void abandon_batches();
  void post_cache();
  void post_batches(std::uint32_t most);
  bool is_done(const PostedBatch& batch) const;
  bool is_well_stocked(std::uint32_t depth) const;
  void announce();
  bool has_failed_pool() const;
  // Throws if it never will be.
  bool is_ready(const PostedBatch& batch) const;
  // False if the pool's slot is still in use.
  bool post_pool(std::uint64_t pool);
  void post_load(const Work& work, Loads& loads, std::uint64_t after_loads = 0);
  // For the next batch to be posted: the last load that it waits for, if it is an early one.
  std::optional<std::uint64_t> take_early_turn();
  void collect_finished();
  bool is_pool_in_use(std::uint64_t pool) const;
  void throw_failure(Ticket ticket) const;

  const Plan& plan_;
  Board& board_;
  Ring& ring_;
  std::uint32_t depth_ = plan_.prefetch;
  std::uint64_t next_number_ = 0;
  std::uint64_t early_batches_ = 0;
  int unannounced_ = 0;  // batches that woke no worker
  std::uint64_t foreign_serial_ = 0;
  std::deque<PostedBatch> posted_;  // from next_number_ on
  std::optional<PostedBatch> taken_;
  std::optional<Loads> cache_;
  std::array<PoolSlot, PoolPlan::kSlots> slots_;
  // Work that workers held at a seek. It may touch any pool, so nothing is posted until it ends.
  std::vector<PostedBatch> abandoned_batches_;
  std::vector<Ticket> abandoned_loads_;
};

}  // namespace stoker
