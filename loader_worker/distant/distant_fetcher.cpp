#include "loader_worker/distant/distant_fetcher.hpp"

#include <algorithm>

#include "common/arithmetic.hpp"
#include "common/error.hpp"
#include "loader_worker/store/file_table.hpp"
#include "loader_worker/store/method.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kLongestJoinedBytes = 1 * kMiB;
constexpr std::uint64_t kBytesForAThread = 32 * kKiB;  // its stacks, here and in the kernel
// A user's processes and threads are often limited to a few thousand.
constexpr std::size_t kMostThreadsOfAStream = 1024;
constexpr std::size_t kMostThreadsOfAWorker = 512;
constexpr std::size_t kLeastThreadsOfAWorker = 64;

}  // namespace

DistantFetcher::DistantFetcher(KnownFiles files, const Plan& plan, std::uint32_t workers,
                               Reach reach, Courier& courier, Pulse& pulse)
    : known_(std::move(files)),
      reach_(std::move(reach)),
      courier_(courier),
      pulse_(pulse),
      most_bytes_(plan.distant_bytes / 2),
      // Two for a file, and one for its mirror in "cache_dir".
      most_open_(most_open_files(3)),
      files_(known_.count) {
  const std::size_t share = std::clamp(kMostThreadsOfAStream / std::max(workers, 1U),
                                       kLeastThreadsOfAWorker, kMostThreadsOfAWorker);
  courier.set_limits(std::min({share, most_bytes_ / kBytesForAThread, most_open_}),
                     exceeds_page_cache(plan));
}

void DistantFetcher::begin_work(std::uint64_t serial, bool may_defer) {
  // The last work may have ended before it came to its fetch.
  const auto left = std::ranges::find(orders_, serial_, &Order::serial);
  if (!std::exchange(was_deferred_, false) && left != orders_.end()) drop(left);
  serial_ = serial;
  may_defer_ = may_defer;
}

bool DistantFetcher::wants_more_work() {
  const auto is_all_sent = [](const Order& order) { return order.sent == order.reads.size(); };
  return std::ranges::all_of(orders_, is_all_sent) && held_bytes_ < most_bytes_ &&
         held_slices_ < courier_.depth() + courier_.depth() / 4;
}

void DistantFetcher::fetch(std::span<const Extent> extents, const Consume& consume) {
  if (extents.empty()) return;
  // What the work has done so far will be done again.
  if (std::exchange(may_defer_, false) && pulse_.has_just_begun() && !courier_.is_all_at_hand()) {
    orders_.push_back(order_of(extents));
    send_what_fits();
    was_deferred_ = true;
    throw Deferred();
  }
  const auto foreseen = std::ranges::find(orders_, serial_, &Order::serial);
  if (foreseen != orders_.end() && std::ranges::equal(foreseen->extents, extents)) {
    orders_.splice(orders_.begin(), orders_, foreseen);
  } else {
    if (foreseen != orders_.end()) drop(foreseen);
    orders_.push_front(order_of(extents));
  }
  try {
    deliver(orders_.front(), consume);
  } catch (...) {
    drop(orders_.begin());
    throw;
  }
  drop(orders_.begin());
  send_what_fits();
}

DistantFetcher::Order DistantFetcher::order_of(std::span<const Extent> extents) const {
  Order order{serial_, {extents.begin(), extents.end()}};
  for (std::size_t index = 0; index < extents.size(); ++index) {
    const Extent& extent = extents[index];
    if (order.reads.empty() || order.reads.back().file != extent.file ||
        !join(order.reads.back(), extent, std::min(kLongestJoinedBytes, most_bytes_ / 4))) {
      order.reads.push_back(extent);
      order.ends.emplace_back();
    }
    order.ends.back() = index + 1;
  }
  return order;
}

void DistantFetcher::deliver(Order& order, const Consume& consume) {
  std::size_t next = 0;
  for (std::size_t index = 0; index < order.reads.size(); ++index) {
    const Extent& read = order.reads[index];
    const bool is_sent_for = index < order.sent || !courier_.is_all_at_hand();
    if (is_sent_for) send_what_fits();
    order.sent = std::max(order.sent, index + 1);
    const std::span<const std::byte> bytes =
        is_sent_for ? courier_.receive(order.on_the_way.front())
                    : courier_.read_now(*file(read.file), read.offset, read.bytes);
    for (; next < order.ends[index]; ++next) {
      const Extent& extent = order.extents[next];
      consume(next, bytes.subspan(extent.offset - read.offset, extent.bytes));
    }
    if (is_sent_for) release_first(order);
  }
}

// The first order may have to pass others, which can give no room back until it is done.
bool DistantFetcher::has_room_for(const Order& order) const {
  const bool is_first = &order == &orders_.front();
  if (is_first && order.on_the_way.empty()) return true;
  if (known_.count > most_open_ && held_slices_ >= most_open_) return false;
  const std::uint64_t bytes = order.reads[order.sent].bytes;
  return held_bytes_ + bytes <= most_bytes_ ||
         (is_first && order.held_bytes + bytes <= most_bytes_ / 4);
}

void DistantFetcher::send_what_fits() {
  for (Order& order : orders_) {
    const bool passes_others = &order == &orders_.front() && held_bytes_ > order.held_bytes;
    for (; order.sent < order.reads.size(); ++order.sent) {
      if (!has_room_for(order)) return;
      const Extent& read = order.reads[order.sent];
      const Delivery& delivery = order.on_the_way.emplace_back(
          courier_.send_for(file(read.file), read.offset, read.bytes,
                            passes_others ? IoThreads::Turn::kFirst : IoThreads::Turn::kLast));
      order.held_bytes += delivery.held_bytes();
      held_bytes_ += delivery.held_bytes();
      held_slices_ += delivery.slices();
    }
  }
}

void DistantFetcher::release_first(Order& order) {
  const Delivery& delivery = order.on_the_way.front();
  order.held_bytes -= delivery.held_bytes();
  held_bytes_ -= delivery.held_bytes();
  held_slices_ -= delivery.slices();
  order.on_the_way.pop_front();
}

void DistantFetcher::drop(Orders::iterator order) {
  while (!order->on_the_way.empty()) release_first(*order);
  orders_.erase(order);
}

const std::shared_ptr<DistantFile>& DistantFetcher::file(std::uint32_t number) {
  if (files_[number]) return files_[number];
  // One that has reads on their way would stay open.
  for (std::size_t tries = reached_.size(); tries > 0 && reached_.size() >= most_open_; --tries) {
    const std::uint32_t oldest = reached_.front();
    reached_.pop_front();
    if (files_[oldest].use_count() == 1)
      files_[oldest].reset();
    else
      reached_.push_back(oldest);
  }
  files_[number] = reach_(known_.at(number));
  reached_.push_back(number);
  return files_[number];
}

}  // namespace stoker
