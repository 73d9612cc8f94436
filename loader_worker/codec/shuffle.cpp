#include "loader_worker/codec/shuffle.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "common/os/aligned_buffer.hpp"
#include "common/os/vector_level.hpp"

namespace stoker {
namespace {

template <std::size_t kWidth>
void interleave(std::byte* __restrict target, const std::byte* __restrict planes,
                std::size_t count) {
  vectorised([=] {
#pragma GCC ivdep
    for (std::size_t element = 0; element < count; ++element) {
      for (std::size_t byte = 0; byte < kWidth; ++byte)
        target[element * kWidth + byte] = planes[byte * count + element];
    }
  });
}

// Exchanges the bits under `mask` with those `distance` above them.
constexpr std::uint64_t exchange_bits(std::uint64_t word, std::uint64_t mask, int distance) {
  const std::uint64_t difference = (word ^ word >> distance) & mask;
  return word ^ difference ^ difference << distance;
}

// Each eight bytes are a square of bits, to be mirrored in its diagonal.
void transpose_squares(std::byte* squares, std::size_t count) {
  vectorised([=] {
    for (std::size_t index = 0; index < count; ++index) {
      std::uint64_t square = 0;
      std::memcpy(&square, squares + 8 * index, 8);
      square = exchange_bits(square, 0x00aa00aa00aa00aa, 7);
      square = exchange_bits(square, 0x0000cccc0000cccc, 14);
      square = exchange_bits(square, 0x00000000f0f0f0f0, 28);
      std::memcpy(squares + 8 * index, &square, 8);
    }
  });
}

}  // namespace

void unshuffle_bytes(std::span<const std::byte> planes, std::size_t width, std::byte* target) {
  const std::size_t count = width > 1 ? planes.size() / width : 0;
  if (width == 2) {
    interleave<2>(target, planes.data(), count);
  } else if (width == 4) {
    interleave<4>(target, planes.data(), count);
  } else if (width == 8) {
    interleave<8>(target, planes.data(), count);
  } else {
    for (std::size_t element = 0; element < count; ++element) {
      for (std::size_t byte = 0; byte < width; ++byte)
        target[element * width + byte] = planes[byte * count + element];
    }
  }
  std::ranges::copy(planes.subspan(count * width), target + count * width);
}

void unshuffle_bits(std::span<const std::byte> planes, std::size_t width, std::byte* target) {
  static AlignedBuffer scratch;
  const std::span<std::byte> byte_planes = scratch.reserve(planes.size());
  const std::size_t count = planes.size() / width;
  for (std::size_t start = 0; start < planes.size(); start += count)
    interleave<8>(byte_planes.data() + start, planes.data() + start, count / 8);
  transpose_squares(byte_planes.data(), byte_planes.size() / 8);
  unshuffle_bytes(byte_planes, width, target);
}

}  // namespace stoker
