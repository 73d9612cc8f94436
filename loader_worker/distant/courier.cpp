#include "loader_worker/distant/courier.hpp"

#include <algorithm>

#include "common/arithmetic.hpp"
#include "common/error.hpp"

namespace stoker {
namespace {

// The kernel cuts a longer read through the page cache into requests that it makes one by one.
constexpr std::uint64_t kShortSliceBytes = 128 * kKiB;
constexpr std::uint64_t kLongSliceBytes = 1 * kMiB;
constexpr std::size_t kFirstDepth = 128;
// For data. Many workers that began with more would fill a thin link for longer than their
// deadline.
constexpr std::size_t kFirstDepthForData = 8;
constexpr std::size_t kLeastDepth = 4;
// A longer queue on a thin link would look like a hang.
constexpr Seconds kLongestQueue{0.5};
// However slow the first reads were, which may have queued behind others'.
constexpr Seconds kLongestRead{1.5};
constexpr std::uint64_t kReadsThatShowLatency = 4;

template <typename Reserve>
Pages pages_around(const DistantFile& file, std::uint64_t offset, std::uint64_t bytes,
                   const Reserve& reserve) {
  require(offset + bytes <= file.bytes(), "the index points into the file");
  const std::uint64_t start = round_down(offset, kDirectAlignment);
  return {start, reserve(round_up(offset + bytes, kDirectAlignment) - start)};
}

}  // namespace

Courier::Courier(Pulse& pulse)
    : pulse_(pulse),
      threads_(std::make_shared<IoThreads>(pulse)),
      most_reads_(kFirstDepth),
      depth_(kFirstDepth) {
  threads_->set_depth(depth());
}

void Courier::set_limits(std::size_t most_reads, bool avoids_page_cache) {
  most_reads_ = most_reads;
  depth_ = static_cast<double>(std::min(kFirstDepthForData, most_reads));
  threads_->set_depth(depth());
  avoids_page_cache_ = avoids_page_cache;
  if (avoids_page_cache) chooser_ = WayChooser(Way::kDirect);
}

bool Courier::is_all_at_hand() const {
  constexpr std::uint64_t kConvincingReads = 256;
  return reads_at_hand_ >= kConvincingReads;
}

Way Courier::way_for(const DistantFile& file) const {
  if (file.mount() == Mount::kFuse) return chooser_.way();
  // NFS makes direct reads and others of one file wait for each other, so there is no trying.
  return avoids_page_cache_ ? Way::kDirectAndLong : Way::kPageCache;
}

DistantFile::Manner Courier::manner_of(Way way) const {
  // What hung may also have been the disk of "cache_dir".
  const bool has_hung = pulse_.should_bypass_page_cache();
  return {.is_direct = has_hung || way != Way::kPageCache, .avoids_cache_dir = has_hung};
}

Delivery Courier::send_for(std::shared_ptr<DistantFile> file, std::uint64_t offset,
                           std::uint64_t bytes, IoThreads::Turn turn) {
  Delivery delivery;
  delivery.offset_ = offset;
  delivery.end_ = offset + bytes;
  delivery.way_ = way_for(*file);
  // Aligned by hand: glibc can't put an aligned block where one of the same size was freed.
  const Pages all = delivery.room_ = pages_around(*file, offset, bytes, [&](std::size_t size) {
    std::size_t space = size + kDirectAlignment;
    delivery.buffer_ = std::make_shared_for_overwrite<std::byte[]>(space);
    void* start = delivery.buffer_.get();
    return std::span(static_cast<std::byte*>(std::align(kDirectAlignment, size, start, space)),
                     size);
  });
  const std::uint64_t slice_bytes =
      delivery.way_ == Way::kDirectAndLong ? kLongSliceBytes : kShortSliceBytes;
  for (std::uint64_t start = all.offset; bytes > 0 && start < all.end(); start += slice_bytes) {
    const Pages room = all.between(start, std::min(start + slice_bytes, all.end()));
    const std::uint64_t first = std::max(offset, start);
    const std::uint64_t end = std::min(delivery.end_, room.end());
    const auto read = [=, manner = manner_of(delivery.way_), kept_alive = delivery.buffer_] {
      return file->read(room, first, end, manner);
    };
    delivery.slices_.push_back({first, end, threads_->start(read, turn)});
  }
  delivery.file_ = std::move(file);
  return delivery;
}

std::span<const std::byte> Courier::receive(Delivery& delivery) {
  for (Delivery::Slice& slice : delivery.slices_) {
    if (!slice.receipt.valid()) continue;
    const std::uint64_t bytes = slice.end - slice.offset;
    pulse_.set_place(delivery.file_->path(), slice.offset);
    pulse_.step(bytes);
    const Instant start = Clock::now();
    const Receipt receipt = threads_->await(slice.receipt);
    const Instant now = Clock::now();
    account_for(receipt, bytes);
    adapt_depth(receipt);
    if (receipt.fetched_bytes == 0 || delivery.file_->mount() != Mount::kFuse) continue;
    chooser_.note({delivery.way_, bytes, receipt.latency, receipt.end, now - start,
                   receipt.has_waited && receipt.latency > 1.25 * latency_},
                  now);
  }
  return delivery.room_.between(delivery.offset_, delivery.end_).bytes;
}

std::span<const std::byte> Courier::read_now(DistantFile& file, std::uint64_t offset,
                                             std::uint64_t bytes) {
  if (bytes == 0) return {};
  const Pages room =
      pages_around(file, offset, bytes, [&](std::size_t size) { return buffer_.reserve(size); });
  pulse_.set_place(file.path(), offset);
  pulse_.step(bytes);
  const auto read = [&] {
    return file.read(room, offset, offset + bytes, manner_of(way_for(file)));
  };
  account_for(pulse_.during(is_all_at_hand() ? Activity::kComputing : Activity::kReading, read),
              bytes);
  return room.between(offset, offset + bytes).bytes;
}

void Courier::account_for(const Receipt& receipt, std::uint64_t bytes) {
  auto& account = pulse_.slot().distant;
  reads_at_hand_ = receipt.has_waited ? 0 : reads_at_hand_ + 1;
  add_as_sole_writer(account.kept_bytes, bytes - std::min(bytes, receipt.fetched_bytes));
  if (!receipt.has_waited || receipt.fetched_bytes == 0) return;
  const auto nanoseconds = [](Seconds time) {
    return std::chrono::duration_cast<std::chrono::nanoseconds>(time).count();
  };
  add_as_sole_writer(account.reads, 1);
  add_as_sole_writer(account.bytes, receipt.fetched_bytes);
  add_as_sole_writer(account.reading_ns, nanoseconds(receipt.latency));
  if (timed_reads_ == kReadsThatShowLatency) return;
  latency_ += (receipt.latency - latency_) / ++timed_reads_;
  account.latency_ns.store(nanoseconds(latency_), std::memory_order_relaxed);
}

// It doubles with each round trip, or more for short reads, and halves with each that comes late.
void Courier::adapt_depth(const Receipt& receipt) {
  if (!receipt.has_waited) return;
  const std::size_t earlier = depth();
  const bool is_late = receipt.latency > std::clamp(1.25 * latency_, kLongestQueue, kLongestRead);
  const double growth = receipt.fetched_bytes <= kShortSliceBytes / 4 ? 4 : 1;
  depth_ = std::clamp(depth_ + (is_late ? -0.5 : growth),
                      static_cast<double>(std::min(kLeastDepth, most_reads_)),
                      static_cast<double>(most_reads_));
  if (depth() != earlier) threads_->set_depth(depth());
}

}  // namespace stoker
