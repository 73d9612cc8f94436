#include "common/shm/board.hpp"

#include <gmock/gmock.h>

#include <atomic>
#include <deque>
#include <memory>
#include <thread>
#include <vector>

namespace stoker {
namespace {

constexpr Work kLoad{.kind = WorkKind::kLoadPool};

class BoardTest : public testing::Test {
 protected:
  std::unique_ptr<Board> owner_ = std::make_unique<Board>();
  Board& board_ = *owner_;
};

TEST_F(BoardTest, KeepsReservedWorkForItsWorkerThroughALossAndAMove) {
  board_.post({.number = 0, .reserved_for = 3});
  board_.post({.number = 1});
  board_.finish(*board_.claim(0));
  EXPECT_FALSE(board_.claim(0));
  EXPECT_TRUE(board_.has_work());
  board_.hand_on(*board_.claim(3));
  EXPECT_FALSE(board_.claim(0));

  const auto fresh = std::make_unique<Board>();
  board_.move_to(*fresh);
  EXPECT_FALSE(fresh->claim(0));
  EXPECT_EQ(fresh->claim(3)->work.number, 0);
}

TEST_F(BoardTest, MovesWithItsTicketsAndPostsClaimedWorkAgain) {
  const Ticket done = board_.post({.number = 0});
  const Ticket failed = board_.post({.number = 1});
  const Ticket held = board_.post({.number = 2});
  board_.finish(*board_.claim(0));
  board_.fail(*board_.claim(0), ErrorKind::kData, "damaged");
  const Claim late = *board_.claim(0);

  const auto fresh = std::make_unique<Board>();
  board_.move_to(*fresh);
  board_.finish(late);
  board_.hand_on(late);
  EXPECT_FALSE(board_.claim(1));
  EXPECT_EQ(fresh->state(done), WorkState::kDone);
  EXPECT_STREQ(fresh->failure(failed).what(), "damaged");
  EXPECT_EQ(fresh->state(held), WorkState::kPosted);
  EXPECT_TRUE(fresh->claim(0)->is_retry);
  EXPECT_GT(fresh->post({}).serial, held.serial);
}

TEST_F(BoardTest, GivesTheOldestBatchFirstWhateverItsEntry) {
  const Ticket cancelled = board_.post({.number = 0});
  board_.post({.number = 1});
  ASSERT_TRUE(board_.withdraw(cancelled));
  board_.post({.number = 2});
  EXPECT_EQ(board_.claim(0)->work.number, 1);
  EXPECT_EQ(board_.claim(1)->work.number, 2);
  EXPECT_FALSE(board_.claim(2));
}

TEST_F(BoardTest, HoldsABatchBackUntilItsLoadsAreDone) {
  board_.post({}, board_.post(kLoad).serial);
  const Claim load = *board_.claim(0);
  EXPECT_FALSE(board_.claim(1));
  board_.finish(load);
  EXPECT_EQ(board_.claim(1)->work.kind, WorkKind::kBatch);
}

TEST_F(BoardTest, NeverStartsABatchWhoseLoadFailed) {
  const Ticket load = board_.post(kLoad);
  board_.post({}, load.serial);
  board_.fail(*board_.claim(0), ErrorKind::kData, "damaged");
  EXPECT_FALSE(board_.claim(0));
  EXPECT_FALSE(board_.has_work());
  EXPECT_STREQ(board_.failure(load).what(), "damaged");
}

TEST_F(BoardTest, PrefersAReadyBatchToAnOlderLoad) {
  board_.post(kLoad);
  board_.post({});
  EXPECT_EQ(board_.claim(0)->work.kind, WorkKind::kBatch);
}

TEST_F(BoardTest, KeepsClaimedWorkFromBeingWithdrawn) {
  const Ticket ticket = board_.post({});
  const Claim claim = *board_.claim(0);
  EXPECT_FALSE(board_.withdraw(ticket));
  board_.finish(claim);
  EXPECT_TRUE(board_.withdraw(ticket));
}

TEST_F(BoardTest, CountsOnlyNewStepsOfARetryAsProgress) {
  board_.post({});
  const Claim first = *board_.claim(7);
  for (int step = 1; step <= 4; ++step) EXPECT_TRUE(board_.reach_step(first, step));
  board_.hand_on(*board_.held_by(7));
  const Claim retry = *board_.claim(8);
  EXPECT_TRUE(retry.is_retry);
  EXPECT_FALSE(board_.reach_step(retry, 4));
  EXPECT_TRUE(board_.reach_step(retry, 5));
}

TEST_F(BoardTest, KeepsBothEndsOfALongMessage) {
  const Ticket ticket = board_.post({});
  board_.fail(*board_.claim(0), ErrorKind::kData, "file" + std::string(5000, '-') + "advice");
  EXPECT_THAT(board_.failure(ticket).what(), testing::MatchesRegex("file-+\\.\\.\\.-+advice"));
}

TEST_F(BoardTest, GivesEachPostingToExactlyOneOfManyWorkers) {
  constexpr std::uint64_t kBatches = 20'000;
  std::vector<std::atomic<int>> claims(kBatches);
  {
    std::vector<std::jthread> workers(4);
    for (std::uint32_t worker = 0; worker < workers.size(); ++worker) {
      workers[worker] = std::jthread([&, worker](const std::stop_token& stop) {
        for (; !stop.stop_requested(); std::this_thread::yield()) {
          while (const auto claim = board_.claim(worker)) {
            ++claims[claim->work.number];
            board_.finish(*claim);
          }
        }
      });
    }
    std::deque<Ticket> posted;
    for (std::uint64_t next = 0; next < kBatches || !posted.empty(); posted.pop_front()) {
      while (next < kBatches && posted.size() < 64)
        posted.push_back(board_.post({.number = next++}));
      while (board_.state(posted.front()) != WorkState::kDone) std::this_thread::yield();
      ASSERT_TRUE(board_.withdraw(posted.front()));
    }
  }
  EXPECT_TRUE(std::ranges::all_of(claims, [](const auto& count) { return count == 1; }));
}

}  // namespace
}  // namespace stoker
