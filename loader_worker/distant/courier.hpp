#pragma once

#include <future>
#include <memory>
#include <span>
#include <vector>

#include "common/os/aligned_buffer.hpp"
#include "loader_worker/distant/distant_file.hpp"
#include "loader_worker/distant/io_threads.hpp"
#include "loader_worker/distant/way_chooser.hpp"

namespace stoker {

// Bytes of a file that are on their way into private memory, in slices that travel side by side.
class Delivery {
 public:
  std::uint64_t offset() const { return offset_; }
  std::uint64_t end() const { return end_; }
  std::uint64_t held_bytes() const { return room_.bytes.size(); }
  std::size_t slices() const { return slices_.size(); }

 private:
  friend class Courier;

  struct Slice {
    std::uint64_t offset = 0;
    std::uint64_t end = 0;
    std::future<Receipt> receipt;
  };

  std::shared_ptr<DistantFile> file_;
  std::uint64_t offset_ = 0;
  std::uint64_t end_ = 0;
  Way way_ = Way::kPageCache;
  std::shared_ptr<std::byte[]> buffer_;
  Pages room_;
  std::vector<Slice> slices_;
};

// Sends for a worker's distant bytes, with as many reads in flight as the storage answers in good
// time, and keeps the account of it. Only the main thread calls.
class Courier {
 public:
  explicit Courier(Pulse& pulse);

  void set_limits(std::size_t most_reads, bool avoids_page_cache);
  std::size_t depth() const { return static_cast<std::size_t>(depth_); }
  // Whether reads have long needed no disk or server, so that threads would only cost time.
  bool is_all_at_hand() const;
  const std::shared_ptr<IoThreads>& threads() const { return threads_; }

  Delivery send_for(std::shared_ptr<DistantFile> file, std::uint64_t offset, std::uint64_t bytes,
                    IoThreads::Turn turn);
  // Throws if they can't be had, and the delivery is then of no more use.
  std::span<const std::byte> receive(Delivery& delivery);
  // Without a thread. The bytes last until the next call.
  std::span<const std::byte> read_now(DistantFile& file, std::uint64_t offset, std::uint64_t bytes);

 private:
  Way way_for(const DistantFile& file) const;
  DistantFile::Manner manner_of(Way way) const;
  void account_for(const Receipt& receipt, std::uint64_t bytes);
  void adapt_depth(const Receipt& receipt);

  Pulse& pulse_;
  std::shared_ptr<IoThreads> threads_;
  AlignedBuffer buffer_;
  WayChooser chooser_{Way::kPageCache};
  bool avoids_page_cache_ = false;
  std::size_t most_reads_;
  double depth_;
  std::uint64_t reads_at_hand_ = 0;  // in a row
  std::uint64_t timed_reads_ = 0;
  Seconds latency_{};  // of the first few
};

}  // namespace stoker
