#pragma once

#include <cstdint>
#include <deque>

#include "common/os/clock.hpp"
#include "common/plan/plan.hpp"
#include "common/shm/board.hpp"

namespace stoker {

// Has cold files that fit in the page cache read into it from end to end. That costs the processor
// almost nothing, where filling it row by row triples the cost of each. Meanwhile batches are read
// past the cache, and go first.
class Warming {
 public:
  Warming(const Plan& plan, Board& board, std::uint32_t ranks_on_machine);

  // Keeps its loads posted. `waited` is all that the consumer has, since the first batch.
  void tend(std::uint64_t delivered_batches, Seconds waited);
  // The load that a batch posted now must wait for. None, until the workers have had no time to
  // spare for a whole reading of the files.
  std::uint64_t urgent_serial() const { return is_urgent_ ? last_serial_ : 0; }

 private:
  void end();

  Board& board_;
  std::uint32_t parts_;
  double batch_bytes_;  // of files
  double bytes_until_urgent_;
  bool is_over_ = parts_ == 0;
  bool is_urgent_ = false;
  std::uint32_t next_part_ = 0;
  std::uint64_t last_serial_ = 0;
  std::deque<Ticket> posted_;
};

}  // namespace stoker
