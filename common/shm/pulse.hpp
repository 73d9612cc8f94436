#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "common/shm/control.hpp"

namespace stoker {

// How a worker shows that it is alive, what it does and where.
class Pulse {
 public:
  Pulse(Board& board, WorkerSlot& slot) : board_(board), slot_(slot) {}

  // Idles until there is work, and begins it. Nothing if the worker is to exit or has a chore.
  std::optional<Claim> await_claim(std::uint32_t worker, auto has_chore) {
    constexpr std::chrono::milliseconds kIdleHeartbeat{100};
    for (;;) {
      const std::uint32_t heard = board_.work_bell.listen();
      if (slot_.should_retire.load(std::memory_order_relaxed)) {
        board_.work_bell.ring(1);  // it may have been woken in another's place
        return std::nullopt;
      }
      if (has_chore()) return std::nullopt;
      if (const std::optional<Claim> claim = board_.claim(worker)) {
        begin(*claim);
        return claim;
      }
      if (board_.is_abandoned()) return std::nullopt;
      slot_.switch_to(Activity::kIdle);
      beat();
      board_.work_bell.wait(heard, kIdleHeartbeat);
    }
  }

  void begin(const Claim& claim) {
    claim_ = claim;
    steps_ = 0;
    is_page_cache_suspect_ = board_.is_page_cache_suspect.load(std::memory_order_relaxed);
    slot_.switch_to(Activity::kComputing);
    beat();
  }

  // With no step since `begin`, so that it is worth nothing.
  bool has_just_begun() const { return steps_ == 0; }

  void end() {
    add_as_sole_writer(slot_.progress, 1);
    claim_.reset();
    beat();
  }

  WorkerSlot& slot() const { return slot_; }

  void beat() { add_as_sole_writer(slot_.heartbeats, 1); }

  // Comes before each read or decode, with its size.
  void step(std::uint64_t bytes = 0) {
    slot_.step_bytes.store(bytes, std::memory_order_relaxed);
    beat();
    if (!claim_) return;
    const bool is_new = board_.reach_step(*claim_, ++steps_);
    add_as_sole_writer(is_new ? slot_.progress : slot_.repeated_steps, 1);
  }

  void set_place(std::string_view file, std::uint64_t offset) {
    if (file != file_) {
      file_ = file;
      slot_.file.set(file);
    }
    slot_.file_offset.store(offset, std::memory_order_relaxed);
  }

  // Behind a stuck read, every later read of that page through the cache sticks too.
  bool should_bypass_page_cache() const {
    return claim_ && (claim_->is_page_cache_suspect || is_page_cache_suspect_);
  }

  bool is_filling_batch() const { return claim_ && claim_->work.kind == WorkKind::kBatch; }
  Shared<PageCache>& page_cache() const { return board_.page_cache; }

  // Runs a call that may wait for the disk.
  template <typename Call>
  auto while_reading(Call call) {
    return during(Activity::kReading, call);
  }

  // Books a call's time to `activity`. Calls may nest.
  template <typename Call>
  auto during(Activity activity, Call call) {
    struct Return {
      ~Return() { slot.switch_to(earlier); }
      WorkerSlot& slot;
      Activity earlier;
    } const on_leaving{slot_, slot_.activity.load(std::memory_order_relaxed)};
    slot_.switch_to(activity);
    return call();
  }

 private:
  Board& board_;
  WorkerSlot& slot_;
  std::optional<Claim> claim_;
  std::uint64_t steps_ = 0;
  bool is_page_cache_suspect_ = false;
  std::string file_;
};

}  // namespace stoker
