// Which share of a stream is this process's, as launchers tell it.
#pragma once

#include "common/spec/stream_spec.hpp"

namespace stoker {

// What a launcher says of this process. Some say only one of the two numbers.
struct Launch {
  std::string launcher;
  std::optional<std::uint32_t> rank;
  std::optional<std::uint32_t> tasks;
};

// That of the innermost launcher whose variables are set.
std::optional<Launch> find_launch();

// Gives `rank` and `world_size` their numbers. It is a SpecError if they are unsaid under a
// launcher with several tasks, each of which would train on all the data, or if they can't be
// found.
void resolve_ranks(StreamSpec& spec, const std::optional<Launch>& launch = find_launch());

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
