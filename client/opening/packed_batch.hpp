// A batch of an opening pass as an entry of a SharedRecord. Its indices mostly count up, and its
// masks and groups mostly repeat, so runs of equal words are kept as one.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "client/running/batch.hpp"

namespace stoker {

std::vector<std::uint64_t> pack_batch(const Batch& batch);
// It has its indices, fields and shapes, in memory of its own.
Batch unpack_batch(std::span<const std::byte> packed);

}  // namespace stoker
