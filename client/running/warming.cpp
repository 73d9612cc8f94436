#include "client/running/warming.hpp"

#include <algorithm>

#include "common/plan/pooling.hpp"

namespace stoker {
namespace {

// In the place of pools' loads, which such a plan lacks.
constexpr std::size_t kMostPostedParts = 64;
static_assert(kMostPostedParts <= kMostPoolParts);

// Where the disk is slower than this, reading twice loses more than the processor gains.
constexpr double kLeastBytesPerSecond = 600e6;
constexpr Seconds kTimeToJudge{1};

}  // namespace

Warming::Warming(const Plan& plan, Board& board, std::uint32_t ranks_on_machine)
    : board_(board),
      parts_(plan.warming_parts),
      batch_bytes_(static_cast<double>(plan.disk_bytes) * static_cast<double>(plan.batch_size) /
                   static_cast<double>(std::max<std::uint64_t>(plan.samples.rows(), 1))),
      bytes_until_urgent_(static_cast<double>(plan.disk_bytes) / ranks_on_machine) {
  if (!is_over_) board_.page_cache = PageCache::kUnknown;
}

void Warming::tend(std::uint64_t delivered_batches, Seconds waited) {
  if (is_over_ && posted_.empty()) return;
  // One that failed is no loss: a batch will tell what is wrong, if it needs those bytes.
  std::erase_if(posted_, [&](Ticket load) {
    return (is_over_ || board_.state(load) != WorkState::kPosted) && board_.withdraw(load);
  });
  const PageCache state = board_.page_cache.load(std::memory_order_relaxed);
  if (is_over_ || state == PageCache::kUnknown) return;
  const double bytes = batch_bytes_ * static_cast<double>(delivered_batches);
  const bool is_disk_slow =
      !is_urgent_ && waited >= kTimeToJudge && bytes < kLeastBytesPerSecond * waited.count();
  if (state == PageCache::kInUse || is_disk_slow || (next_part_ == parts_ && posted_.empty()))
    return end();
  is_urgent_ = bytes >= bytes_until_urgent_;
  while (next_part_ < parts_ && posted_.size() < kMostPostedParts) {
    const Work work{.kind = WorkKind::kWarm, .part = next_part_++, .parts = parts_};
    last_serial_ = posted_.emplace_back(board_.post(work)).serial;
  }
}

void Warming::end() {
  is_over_ = true;
  is_urgent_ = false;
  board_.page_cache = PageCache::kInUse;
}

}  // namespace stoker
