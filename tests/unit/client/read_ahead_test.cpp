#include "client/running/read_ahead.hpp"

#include <gmock/gmock.h>

#include <map>
#include <random>
#include <set>

#include "client/running/warming.hpp"

namespace stoker {
namespace {

Plan pooled_plan(Order order, std::uint32_t prefetch, bool carries_over = false) {
  return {.order = order,
          .samples = {103},
          .batch_size = 4,
          .pools = {.cache_parts = 2,
                    .count = 11,
                    .samples = order == Order::kPooled ? 12U : 10U,
                    .parts = 3,
                    .carries_over = carries_over},
          .workers = 3,
          .prefetch = prefetch,
          .buffers = prefetch + 2,
          .buffer_bytes = 4096};
}

// Workers that finish in any order, and notice if memory changes under them.
class PretendWorkers {
 public:
  PretendWorkers(const Plan& plan, Board& board) : plan_(plan), board_(board) {}

  void step(std::uint32_t worker) {
    if (const auto held = board_.held_by(worker)) {
      finish(held->work);
      board_.finish(*held);
    } else if (const auto claim = board_.claim(worker);
               claim && claim->work.kind == WorkKind::kLoadPool) {
      parts_[claim->work.number % 2].erase(claim->work.part);
      if (claim->work.part == 0 && !claim->work.has_carry_over)
        parts_[claim->work.number % 2].erase(kCarried);
    } else if (claim && claim->work.kind == WorkKind::kCarryOver) {
      parts_[claim->work.number % 2].erase(kCarried);
      had_source_[claim->work.number % 2] = is_loaded(claim->work.number - 1);
    } else if (claim && claim->work.kind == WorkKind::kBatch) {
      was_sound_[claim->work.buffer] = has_inputs(claim->work.number);
    }
  }

  std::map<std::uint32_t, std::optional<std::uint64_t>> buffers;  // empty if filled from wrong rows

 private:
  static constexpr std::uint32_t kCarried = 3;  // counts as a part

  void finish(const Work& work) {
    if (work.kind == WorkKind::kLoadCache) cache_parts_.insert(work.part);
    if (work.kind == WorkKind::kLoadPool) parts_[work.number % 2][work.part] = work.number;
    const bool has_carried = work.kind == WorkKind::kCarryOver && had_source_[work.number % 2] &&
                             is_loaded(work.number - 1);
    if (has_carried || (work.kind == WorkKind::kLoadPool && work.part == 0 && !work.has_carry_over))
      parts_[work.number % 2][kCarried] = work.number;
    if (work.kind != WorkKind::kBatch) return;
    buffers[work.buffer].reset();
    if (was_sound_[work.buffer] && has_inputs(work.number)) buffers[work.buffer] = work.number;
  }

  bool is_loaded(std::uint64_t pool) {
    return std::ranges::count_if(parts_[pool % 2],
                                 [&](auto part) { return part.second == pool; }) == 4;
  }

  bool has_inputs(std::uint64_t batch) {
    const PoolRange pools = pools_of_batch(plan_, batch);
    return cache_parts_.size() == 2 && is_loaded(pools.first) && is_loaded(pools.last);
  }

  const Plan& plan_;
  Board& board_;
  std::set<std::uint32_t> cache_parts_;
  std::array<std::map<std::uint32_t, std::uint64_t>, 2> parts_;  // which pool each part holds
  std::map<std::uint32_t, bool> was_sound_;
  std::array<bool, 2> had_source_{};
};

struct Pipeline {
  Plan plan;
  std::unique_ptr<Board> board = std::make_unique<Board>();
  Ring ring{plan, Mapping(create_segment(plan.buffers* plan.buffer_bytes).get())};
  ReadAhead read_ahead{plan, *board, ring};
  PretendWorkers workers{plan, *board};
};

TEST(ReadAhead, DeliversEachBatchFromItsOwnPoolsWhateverTheTimingAndSeeks) {
  for (std::uint32_t seed = 0; seed < 120; ++seed) {
    std::mt19937 random(seed);
    Pipeline pipeline{pooled_plan(seed % 2 == 0 ? Order::kPooled : Order::kUnshuffled,
                                  seed / 2 % 10, seed >= 40)};
    for (int batch = 0; batch < 200; ++batch) {
      if (random() % 10 == 0) pipeline.read_ahead.seek(random() % 100);
      std::optional<std::uint32_t> buffer;
      for (int steps = 0; !(buffer = pipeline.read_ahead.ready_buffer()); ++steps) {
        ASSERT_LT(steps, 10'000) << "seed " << seed;
        for (auto burst = random() % 8; burst > 0; --burst) pipeline.workers.step(random() % 3);
      }
      ASSERT_EQ(pipeline.workers.buffers[*buffer], pipeline.read_ahead.next_number())
          << "seed " << seed;
      pipeline.ring.give_back(*buffer);
      pipeline.read_ahead.advance();
      pipeline.read_ahead.top_up();
    }
  }
}

TEST(ReadAhead, GoesOnAcrossTheEndOfAPass) {
  Pipeline pipeline{
      {.samples = {8}, .batch_size = 4, .prefetch = 5, .buffers = 5, .buffer_bytes = 4096}};
  pipeline.read_ahead.top_up();
  for (std::uint64_t number = 0; number < 5; ++number)
    EXPECT_EQ(pipeline.board->claim(0)->work.number, number);
  EXPECT_FALSE(pipeline.board->claim(0));
}

TEST(ReadAhead, PostsNothingUnaskedWithoutPrefetch) {
  Pipeline pipeline{pooled_plan(Order::kPooled, 0)};
  pipeline.read_ahead.top_up();
  EXPECT_FALSE(pipeline.board->has_work());
}

TEST(ReadAhead, LetsEachEarlyBatchWaitForMoreOfTheCache) {
  Pipeline pipeline{{.samples = {80},
                     .batch_size = 4,
                     .pools = {.cache_parts = 4},
                     .prefetch = 3,
                     .buffers = 3,
                     .buffer_bytes = 4096,
                     .early_batches = 2}};
  pipeline.read_ahead.top_up();
  std::string order;
  while (const auto claim = pipeline.board->claim(0)) {
    order += claim->work.is_load() ? 'L' : claim->work.is_early ? 'e' : 'b';
    pipeline.board->finish(*claim);
  }
  EXPECT_EQ(order, "eLLeLLb");
}

TEST(ReadAhead, WakesWorkersForSeveralBatchesAtOnceButBeforeAnyIsMissed) {
  Pipeline pipeline{
      {.samples = {80}, .batch_size = 4, .prefetch = 6, .buffers = 7, .buffer_bytes = 4096}};
  pipeline.read_ahead.top_up();
  while (const auto claim = pipeline.board->claim(0)) pipeline.board->finish(*claim);
  const std::uint32_t rings = pipeline.board->work_bell.listen();
  for (const bool is_ring_used_up : {false, true}) {
    ASSERT_TRUE(pipeline.read_ahead.ready_buffer());
    pipeline.read_ahead.advance();
    pipeline.read_ahead.top_up();
    EXPECT_EQ(pipeline.board->work_bell.listen() != rings, is_ring_used_up);
  }
}

class WarmingTest : public testing::Test {
 protected:
  // A batch reads 100 MB of 10 GB.
  Plan plan_{.samples = {.count = 100, .end_row = 100},
             .batch_size = 1,
             .disk_bytes = 10'000'000'000,
             .warming_parts = 100};
  std::unique_ptr<Board> board_ = std::make_unique<Board>();
  Warming warming_{plan_, *board_, 1};
};

TEST_F(WarmingTest, BeginsOnceFoundColdAndGoesFirstAfterAWholeReading) {
  warming_.tend(1, {});
  EXPECT_FALSE(board_->has_work());
  board_->page_cache = PageCache::kCold;
  warming_.tend(99, Seconds(5));
  EXPECT_EQ(warming_.urgent_serial(), 0);
  std::uint32_t parts = 0;
  for (; const auto claim = board_->claim(0); ++parts) {
    EXPECT_EQ(claim->work.part, parts);
    EXPECT_EQ(board_->page_cache, PageCache::kCold);
    parts == 7 ? board_->fail(*claim, ErrorKind::kData, "gone") : board_->finish(*claim);
    warming_.tend(100, Seconds(5));
    EXPECT_EQ(warming_.urgent_serial() > 0, parts < 99);
  }
  EXPECT_EQ(parts, 100);
  EXPECT_EQ(board_->page_cache, PageCache::kInUse);
}

TEST_F(WarmingTest, ReadsNothingTwiceFromASlowDisk) {
  board_->page_cache = PageCache::kCold;
  warming_.tend(1, {});
  warming_.tend(4, Seconds(2));
  warming_.tend(5, Seconds(2));
  EXPECT_EQ(board_->page_cache, PageCache::kInUse);
  EXPECT_FALSE(board_->has_work());
}

TEST(Ring, CopiesWhenALoanWouldStarveTheWorkers) {
  Pipeline pipeline{{.prefetch = 1, .buffers = 2, .buffer_bytes = 4096}};
  Ring& ring = pipeline.ring;
  auto view = ring.lend(ring.take_buffer());
  EXPECT_EQ(view.get(), ring.memory().data());
  ring.memory()[4096] = std::byte{7};
  const auto copy = ring.lend(ring.take_buffer());
  ring.memory()[4096] = std::byte{8};
  EXPECT_EQ(*copy, std::byte{7});
  ring.take_buffer();
  EXPECT_FALSE(ring.has_free_buffer());
  view.reset();
  EXPECT_TRUE(ring.has_free_buffer());
}

}  // namespace
}  // namespace stoker
