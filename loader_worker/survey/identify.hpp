#pragma once

#include "common/plan/identities.hpp"
#include "common/shm/pulse.hpp"
#include "loader_worker/array/catalog.hpp"
#include "loader_worker/array/format.hpp"

namespace stoker {

// Comes before any row is read. From then on, a file that changes has another stamp.
Identities identify(const Catalog& catalog, const Format& format, Pulse& pulse);

}  // namespace stoker
