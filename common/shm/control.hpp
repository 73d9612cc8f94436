#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/shm/board.hpp"
#include "common/shm/segment.hpp"
#include "common/shm/stall_clock.hpp"
#include "common/shm/worker_slot.hpp"
#include "common/spec/stream_spec.hpp"

namespace stoker {

// The segments of a crew, in the order in which their descriptors are passed. The consumer creates
// them all; those that a stage doesn't need are empty.
enum SegmentRole : std::uint8_t {
  kControlSegment,  // a ControlBlock
  kBriefSegment,    // what the workers must know, from the consumer
  kReportSegment,   // what a survey or an inspection found, for the consumer; then a Memo
  kCatalogSegment,  // where each field's rows are; only workers read it
  kIndexSegment,    // where each chunk is; only workers read it
  kSamplesSegment,  // where each sample is, from the consumer
  kPoolSegment,     // decoded rows; only workers read it
  kRingSegment,     // batches
  kWriteWatch,      // no segment: an inotify instance, by which workers tell a write from a chmod
  kSegmentCount,
};

// After those come the segments of the cached fields that a stream shares, if it has any.
inline constexpr SegmentRole kFirstSharedSegment = kSegmentCount;

// While a survey is shared out, and there are no pools yet.
inline constexpr SegmentRole kFindingsSegment = kPoolSegment;

// In a crew that runs Python.
inline constexpr SegmentRole kHostCommandSegment = kBriefSegment;
inline constexpr SegmentRole kHostSetupSegment = kReportSegment;  // what the host is to import
inline constexpr SegmentRole kConsumerOutput = kCatalogSegment;   // no segment: its stdout
inline constexpr SegmentRole kConsumerErrors = kIndexSegment;     // and its stderr
inline constexpr SegmentRole kArenaSegment = kPoolSegment;        // the user's objects and arrays

// All that a consumer, its workers and the daemon share to coordinate.
class ControlBlock {
 public:
  static ControlBlock& create_in(const Mapping& mapping, std::uint32_t workers);
  // Throws if another version of Stoker made the block.
  static ControlBlock& found_in(const Mapping& mapping);
  // Makes a block in `mapping` that goes on where this one stops: see Board::move_to.
  void move_to(const Mapping& mapping);

  // The most workers that the crew may ever have.
  std::uint32_t worker_count() const { return std::min(worker_count_, kMostWorkers); }
  Headway headway() const;
  TimeUse time_use(Instant now) const;
  DistantUse distant_use() const;
  // Whether an employed worker other than that one is starting or idle.
  bool has_idle_worker_besides(std::uint32_t worker) const;
  // The message for `silence` without progress, with the place where workers are stuck.
  std::string describe_stall(Seconds silence, bool is_computing = false) const;
  void add_transforming(Seconds time);

  // The daemon ends the stream. The first failure stays.
  void fail(ErrorKind kind, std::string_view message);
  std::optional<Error> failure() const;

 private:
  static std::uint64_t this_version();

  Shared<std::uint64_t> version_{0};  // written last
  std::uint32_t worker_count_ = 0;
  Instant created_;
  Shared<bool> failed_{false};
  ErrorKind failure_kind_ = ErrorKind::kOther;
  SharedText<1024> failure_message_;

 public:
  // The consumer alone writes these.
  alignas(kCacheLineBytes) Shared<std::uint64_t> consumer_waiting_ns{0};
  Shared<std::uint64_t> delivered_batches{0};
  Shared<std::uint64_t> delivered_samples{0};
  Shared<std::uint64_t> transforming_ns{0};
  Shared<bool> runs_python{false};
  Shared<std::uint64_t> oldest_live_loop{0};  // Python's workers drop what earlier ones loaded
  Shared<bool> is_read_by_row{false};         // as in DistantUse
  struct {                                    // before any worker starts
    SharedText<CacheSpec::kMostPathBytes + 1> directory;
    std::uint64_t bytes = 0;
    bool keeps_local_files = false;
  } cache;

  // Set by any worker that finds libhdf5 disagreeing with a dataset's index.
  Shared<bool> is_index_distrusted{false};

  // The daemon alone writes these.
  alignas(kCacheLineBytes) Shared<std::uint64_t> daemon_heartbeats{0};
  Shared<std::uint64_t> restarts{0};  // since the stream began to open
  Shared<std::uint32_t> employed_workers{0};
  Shared<std::uint32_t> prefetch{0};  // how far the consumer should read ahead
  // Where a worker was when the daemon last replaced one for hanging.
  SharedText<640> last_hang;
  SharedText<8192> last_stack;  // of the Python worker that was lost or stuck last

  Board board;
  std::array<WorkerSlot, kMostWorkers> workers;
};

}  // namespace stoker
