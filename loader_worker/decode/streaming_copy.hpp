#pragma once

#include <cstddef>

namespace stoker {

// memcpy with stores that bypass the processor's caches, which saves reading the target first. For
// bytes that won't be used before the caches have turned over.
void streaming_copy(std::byte* target, const std::byte* source, std::size_t bytes);

// Such stores are not ordered by a release: without this, another process may read older bytes.
void finish_streaming_copies();

}  // namespace stoker
