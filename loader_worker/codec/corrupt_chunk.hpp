#pragma once

#include <cstdint>
#include <stdexcept>

namespace stoker {

// Says what is wrong with a chunk. The caller knows where it is.
class CorruptChunk : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// It decodes to more than there is room for. Only a caller that doesn't know the size tries again.
class OversizedChunk : public CorruptChunk {
 public:
  explicit OversizedChunk(std::uint64_t declared_bytes = 0)
      : CorruptChunk("it decodes to too many bytes"), declared_bytes_(declared_bytes) {}

  // 0 if the chunk doesn't say.
  std::uint64_t declared_bytes() const { return declared_bytes_; }

 private:
  std::uint64_t declared_bytes_;
};

}  // namespace stoker
