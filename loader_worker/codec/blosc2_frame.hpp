// The Blosc2 filter, which stores each of HDF5's chunks as a frame:
//
//   header, in msgpack | pieces, which Blosc2 calls chunks | a piece with their offsets | trailer
//
// A plain frame has one piece. One whose header has the "b2nd" layer holds an array, cut into
// pieces and those into blocks, each padded to its full shape.
//
// c-blosc2 is given only single pieces. Its own reader of frames decodes what it finds in them
// before we could look, and for a codec that it lacks it starts Python.
#pragma once

#include <cstddef>
#include <span>

namespace stoker {

// Writes the start of `room` and returns how much of it, or throws CorruptChunk.
std::size_t undo_blosc2(std::span<const std::byte> stored, std::span<std::byte> room);

}  // namespace stoker
