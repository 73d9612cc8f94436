#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/daemon_link.hpp"
#include "client/stream_options.hpp"
#include "common/protocol/rpc.hpp"
#include "common/shm/control.hpp"

namespace stoker {

// A stream's workers and segments, as the consumer sees them. Each stage of opening gets fresh
// workers, so no worker ever has to learn of a segment that is younger than it is.
class Crew {
 public:
  Crew(std::shared_ptr<DaemonLink> daemon, const StreamSpec& spec, StreamOptions options);
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew();

  int segment(SegmentRole role) const { return segments_[role].get(); }
  void allocate(SegmentRole role, std::uint64_t bytes);
  bool is_empty(SegmentRole role) const { return Mapping(segment(role)).bytes().empty(); }
  // Passes a file to the workers in a segment's place.
  void adopt(SegmentRole role, Descriptor file) { segments_[role] = std::move(file); }

  // Has the daemon replace the present workers, with an empty board. Returns the new ones' cores.
  CpuList start(std::uint32_t workers, const std::string& stage);
  std::uint32_t usable_cores() const { return usable_cores_; }

  ControlBlock& control() const { return *control_; }

  // Throws if the stream fails, stalls or loses its daemon first.
  void wait_until(const std::function<bool()>& is_done);
  // For loops that may never have to wait.
  void allow_interruption() const {
    if (options_.while_waiting) options_.while_waiting();
  }
  // Posts `parts` parts of one kind of work, and waits for them all.
  void run(WorkKind kind, std::uint32_t parts = 1);
  // False until the work is done. Throws its error if it failed.
  bool is_done(Ticket ticket) const;

  Json status() const;
  void refuse_forked_child() const;

  std::vector<std::string> warnings;  // from its workers' findings

 private:
  std::shared_ptr<DaemonLink> daemon_;
  StreamOptions options_;
  CrewRequest request_;
  std::uint32_t usable_cores_;
  pid_t owner_;
  std::array<Descriptor, kSegmentCount> segments_;
  Mapping control_mapping_;
  ControlBlock* control_ = nullptr;
};

}  // namespace stoker
