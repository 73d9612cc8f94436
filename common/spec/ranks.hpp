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
  std::uint32_t rank = 0;
  std::uint32_t ranks = 1;
};
LocalRank local_rank();

}  // namespace stoker
