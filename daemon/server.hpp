#pragma once

#include "common/os/descriptor.hpp"

namespace stoker {

// The daemon's event loop. It serves `listener`, which may be empty, until SIGTERM or SIGINT. Given
// the connection of an `owner`, it also ends with that. No worker is left running afterwards.
void serve(Descriptor listener, Descriptor owner);

}  // namespace stoker
