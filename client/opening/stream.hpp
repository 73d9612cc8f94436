#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "client/link/daemon_link.hpp"
#include "client/link/stream_options.hpp"
#include "client/running/batch.hpp"
#include "common/protocol/status.hpp"
#include "common/spec/stream_spec.hpp"

namespace stoker {

struct Plan;
struct Survey;
struct TimeUse;

struct FieldInfo {
  std::string name;
  DType dtype;
  Shape shape;  // of one sample; the largest, if it is ragged
  bool is_ragged = false;
};

// An endless, repeatable sequence of batches. For one thread at a time.
class Stream {
 public:
  // Returns once the files are checked and indexed, and the samples chosen and measured; workers
  // then read ahead.
  Stream(std::shared_ptr<DaemonLink> daemon, StreamSpec spec, StreamOptions options = {});
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  // Waits for the next batch. With too many batches still held, it returns a private copy, which
  // lies outside ring_memory().
  Batch next();

  // The samples with those `indices`, in private memory. Random boxes are those of that pass.
  Batch take(std::span<const std::uint64_t> indices, std::uint64_t pass = 0);

  // Makes `number` the next batch.
  void seek(std::uint64_t number);
  std::uint64_t next_number() const;

  // Every key as resolved: files expanded, fields listed, counts chosen, `cpus` as placed.
  const StreamSpec& spec() const;
  const std::vector<FieldInfo>& fields() const;
  std::uint64_t sample_count() const;
  std::uint64_t steps_per_epoch() const;
  const Plan& plan() const;
  const Survey& survey() const;

  // What the user should hear once, such as a layout that will be slow. One line each.
  const std::vector<std::string>& warnings() const;

  // True if the two streams have a row of one dataset of one file in common.
  bool shares_rows_with(const Stream& other) const;

  // The whole ring, page-aligned, for page-locking.
  std::span<std::byte> ring_memory() const;
  // Keeps that memory mapped.
  std::shared_ptr<void> ring_keep_alive() const;

  // Where the time has gone since the stream opened.
  TimeUse time_use() const;
  void add_transforming(Seconds time) const;

  // What limited it during that time, and what would help. `consumer` starts the first sentence.
  std::string verdict_on(const TimeUse& use, std::string_view consumer) const;

  // This stream's entry in the daemon's `status`.
  StreamStatus stats() const;

  // Throws in a forked child, as every use of the stream does.
  void refuse_forked_child() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace stoker
