// The collectives of ranks on CPUs.
#pragma once

#include <memory>

#include "trainer/device/collectives.hpp"

namespace stoker::trainer {

// Each rank sends to the next and hears from the one before. No call has a deadline: the ranks
// watch each other, and can say which of them is late.
std::unique_ptr<Collectives> connect_in_a_ring(const Introduction& ranks);

}  // namespace stoker::trainer
