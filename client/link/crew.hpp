#pragma once

#include <array>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/link/daemon_link.hpp"
#include "client/link/sharing.hpp"
#include "client/link/stream_options.hpp"
#include "client/link/unforked_descriptor.hpp"
#include "client/link/unforked_memory.hpp"
#include "common/protocol/rpc.hpp"
#include "common/protocol/status.hpp"
#include "common/shm/control.hpp"

namespace stoker {

struct Plan;

// A stream's workers and segments, as the consumer sees them. Each stage of opening gets fresh
// workers, so no worker ever has to learn of a segment that is younger than it is.
//
// If the daemon is lost, the board moves to a new control segment, which that daemon has never
// seen, at the same address. Its workers are fenced, and another daemon gets the same segments.
class Crew {
 public:
  Crew(std::shared_ptr<DaemonLink> daemon, const StreamSpec& spec, StreamOptions options);
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew();

  int segment(SegmentRole role) const { return segments_[role].get(); }
  void allocate(SegmentRole role, std::uint64_t bytes, HugePages huge_pages = HugePages::kIfReady);
  bool is_empty(SegmentRole role) const { return Mapping(segment(role)).bytes().empty(); }
  // Passes a file to the workers in a segment's place.
  void adopt(SegmentRole role, Descriptor file) { segments_[role].exchange(std::move(file)); }
  // Allocates the caches of `sharing`, which the next workers then get.
  void adopt_shared_cache(const Plan& plan, HugePages huge_pages);

  // Has the daemon replace the present workers, with an empty board. Returns each new one's core.
  std::vector<int> start(std::uint32_t workers, const std::string& stage) {
    return start({.workers = workers}, workers, stage);
  }
  std::vector<int> start(const CrewSize& size, std::uint32_t most_workers,
                         const std::string& stage);
  std::uint32_t usable_cores() const { return usable_cores_; }

  ControlBlock& control() const { return *control_; }

  // Throws if the stream fails or stalls first.
  void wait_until(const std::function<bool()>& is_done);
  // For a consumer that may never have to wait.
  void keep_daemon_in_sight() {
    if (const Instant now = Clock::now(); now >= daemon_watch_.next_look) look_after_daemon(now);
  }
  // For loops that may never have to wait.
  void allow_interruption() const {
    if (options_.while_waiting) options_.while_waiting();
  }
  // Posts `parts` parts of one kind of work, and waits for them all.
  void run(WorkKind kind, std::uint32_t parts = 1);
  // False until the work is done. Throws its error if it failed.
  bool is_done(Ticket ticket) const;

  StreamStatus status() const;
  void refuse_forked_child() const;

  std::vector<std::string> warnings;  // from its workers' findings
  Sharing sharing;

 private:
  // A control segment whose workers may still be writing the other segments.
  struct FormerControl {
    Descriptor segment;
    Mapping mapping;
  };
  // Where the daemon knows this stream. There is none while the stream is between daemons.
  struct Registration {
    std::shared_ptr<DaemonConnection> connection;
    std::uint64_t id = 0;
  };

  struct DaemonWatch {
    WakingTime clock;
    Instant next_look;
    Seconds silence{};
    std::uint64_t heartbeats = 0;
  };

  void look_after_daemon(Instant now);
  // Returns the workers' cores.
  std::vector<int> register_with_daemon();
  void replace_daemon(DaemonConnection& lost);
  void leave_daemon();
  void fence_former_workers();
  void set_registration(Registration registration);
  StreamStatus status_between_daemons() const;

  std::shared_ptr<DaemonLink> link_;
  StreamOptions options_;
  CrewRequest request_;
  std::uint32_t usable_cores_;
  CacheSpec cache_;              // as the keys say
  std::string cache_directory_;  // absolute, or empty
  std::optional<int> node_;      // of the workers' memory, on a machine with several
  pid_t owner_;
  std::array<UnforkedDescriptor, kSegmentCount> segments_;
  Mapping control_mapping_;
  std::optional<UnforkedMemory> unforked_control_;
  ControlBlock* control_ = nullptr;
  std::vector<FormerControl> former_controls_;
  DaemonWatch daemon_watch_;
  bool is_control_handed_out_ = false;
  std::uint32_t losses_ = 0;  // of daemons, since the last progress
  std::uint64_t progress_at_loss_ = 0;
  mutable std::mutex registration_mutex_;  // status() may come from any thread
  Registration registration_;
};

}  // namespace stoker
