// A place in a stream, as plain JSON that can be stored. docs/clusters.md describes it.
#pragma once

#include <cstdint>

#include "client/opening/stream.hpp"

namespace stoker {

Json stream_state_json(const Stream& stream, std::uint64_t next_batch);

// The number of the next batch. It is a SpecError if the stream would not go on as the one that the
// state was taken from.
std::uint64_t next_batch_in(const Json& state, const Stream& stream);

}  // namespace stoker
