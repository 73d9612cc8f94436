// Which share of a stream is this process's, as launchers tell it.
#pragma once

#include "common/spec/stream_spec.hpp"

namespace stoker {

// Gives `rank` and `world_size` their numbers. It is a SpecError if they are unsaid under a
// launcher with several tasks, each of which would train on all the data, or if they can't be
// found.
void resolve_ranks(StreamSpec& spec);

// Which of the ranks on this machine torchrun has made of this process.
struct LocalRank {
  std::uint32_t rank = 0;   // of those that may use the same cores
  std::uint32_t ranks = 1;  // fewer than on the machine if each is bound to some of its cores
  std::uint32_t ranks_on_machine = 1;
};
LocalRank local_rank();
// The same, for one that may use `cores` of its launcher's.
LocalRank local_rank(std::uint32_t rank, std::uint32_t ranks, std::size_t cores,
                     std::size_t launchers_cores);

}  // namespace stoker
