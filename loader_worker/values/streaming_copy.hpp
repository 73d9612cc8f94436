#pragma once

#include <cstddef>

namespace stoker {

// These change how fast a copy is, and never its bytes.
struct CopyHints {
  // Stores bypass the processor's caches, which saves reading the target first. For bytes that
  // won't be used before the caches have turned over.
  bool streaming = false;
  // The source of a later copy of this size, which is fetched meanwhile: the processor can't
  // foresee a jump. It is never dereferenced.
  const std::byte* coming = nullptr;
};

// Below this a copy is a plain one, as its ragged ends would undo the gain.
inline constexpr std::size_t kLeastHintedBytes = 512;

void copy_bytes(std::byte* target, const std::byte* source, std::size_t bytes, CopyHints hints);

// Streaming stores are not ordered by a release: without this, another process may read older
// bytes.
void finish_streaming_copies();

}  // namespace stoker
