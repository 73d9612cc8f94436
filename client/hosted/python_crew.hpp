// Workers that run the user's Python, as the consumer sees them.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>
#include "client/hosted/arena.hpp"
#include "client/link/crew.hpp"
#include "common/protocol/python_host.hpp"
#include "common/shm/parcel.hpp"

namespace stoker {

// It carries requests to the workers and their replies back, and knows nothing of what they say.
// For one thread at a time.
class PythonCrew {
 public:
  struct Setup {
    HostCommand command;
    std::string imports;  // for the host
    std::shared_ptr<Arena> arena;
  };
  // Holds a buffer, for a request or for the arrays of its reply. Any thread may drop it, even
  // after the crew has gone. Work that has not begun by then is left undone.
  class Lease;
  struct Reply {
    ParcelParts parts;
    std::shared_ptr<void> keep_alive;
  };

  // Of `keys`, only those about workers count.
  PythonCrew(std::shared_ptr<DaemonLink> daemon, const StreamSpec& keys, const Setup& setup,
             StreamOptions options);
  PythonCrew(const PythonCrew&) = delete;
  PythonCrew& operator=(const PythonCrew&) = delete;
  ~PythonCrew();

  // `needed` is kept for as long as a worker may be reading it.
  std::shared_ptr<Lease> post(Work work, const ParcelParts& request,
                              std::shared_ptr<Deposit> needed);
  // Nothing once `patience` has passed, not counting the time in which workers start.
  std::optional<Reply> await(const std::shared_ptr<Lease>& lease, std::optional<Seconds> patience);

  // False if the stream has failed, or work is still unfinished after that long.
  bool settle(Seconds patience);

  // Gives the workers that long to drop what the loops before this one loaded, and so to close
  // their files. Any thread may call it at any time.
  void end_loops_before(std::uint64_t loop, Seconds patience) const;

  ControlBlock& control() const { return crew_->control(); }
  StreamStatus stats() const { return crew_->status(); }
  void refuse_forked_child() const { crew_->refuse_forked_child(); }

 private:
  struct Buffer;

  // False if `patience` ran out first.
  bool wait_for(const std::function<bool()>& is_done, std::optional<Seconds> patience);
  Buffer& free_buffer();
  // Takes unwanted work off it.
  bool has_room_on_board();
  void withdraw(Buffer& buffer);  // unless a worker holds it
  bool are_all_workers_admitted() const;
  bool is_any_worker_in_python() const;

  bool has_been_complete_ = false;
  std::vector<std::unique_ptr<Buffer>> buffers_;
  std::optional<Crew> crew_;  // its workers must go before what they read
};

}  // namespace stoker
