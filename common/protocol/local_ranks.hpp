// The limits of ranks that one command starts, for the command line, the daemon and the trainer.
#pragma once

#include <cstdint>

#include "common/os/clock.hpp"

namespace stoker {

inline constexpr std::uint32_t kMostLocalRanks = 256;
inline constexpr Seconds kLongestRankTimeout{1e6};

}  // namespace stoker
