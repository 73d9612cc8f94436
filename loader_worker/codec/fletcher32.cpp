#include "loader_worker/codec/fletcher32.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "common/os/vector_level.hpp"
#include "loader_worker/codec/corrupt_chunk.hpp"

namespace stoker {
namespace {

constexpr std::size_t kLanes = 32;
constexpr std::size_t kRoundBytes = 2 * kLanes;
constexpr std::size_t kMostRounds = 256;  // before a lane's 32 bits could overflow

// Modulo 65,535, where only a sum of zeros is written as 0.
std::uint64_t reduce(std::uint64_t sum) {
  return sum == 0 ? 0 : (sum - 1) % 0xffff + 1;
}

std::uint32_t swap_bytes_of_halves(std::uint32_t word) {
  return (word & 0x00ff00ff) << 8 | (word >> 8 & 0x00ff00ff);
}

// Of little-endian words. Swapping their bytes would swap the bytes of both reduced sums.
struct Sums {
  std::uint64_t words = 0;
  std::uint64_t prefixes = 0;  // the sum of what `words` was after each word

  void add_word(std::uint64_t word) {
    words += word;
    prefixes += words;
  }

  // Each lane sums every 32nd word by itself, and the lanes' sums are combined afterwards.
  void add_rounds(const std::byte* bytes, std::size_t rounds) {
    const auto [lane_words, lane_prefixes] = vectorised([=] {
      std::array<std::uint32_t, kLanes> first{};
      std::array<std::uint32_t, kLanes> second{};
      for (std::size_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 1
        for (std::size_t lane = 0; lane < kLanes; ++lane) {
          std::uint16_t word = 0;
          std::memcpy(&word, bytes + round * kRoundBytes + 2 * lane, 2);
          first[lane] += word;
          second[lane] += first[lane];
        }
      }
      return std::pair(first, second);
    });
    prefixes += words * rounds * kLanes;
    for (std::size_t lane = 0; lane < kLanes; ++lane) {
      words += lane_words[lane];
      prefixes += kLanes * lane_prefixes[lane] - lane * lane_words[lane];
    }
    words = reduce(words);
    prefixes = reduce(prefixes);
  }
};

}  // namespace

std::uint32_t fletcher32(std::span<const std::byte> bytes) {
  Sums sums;
  while (bytes.size() >= kRoundBytes) {
    const std::size_t rounds = std::min(bytes.size() / kRoundBytes, kMostRounds);
    sums.add_rounds(bytes.data(), rounds);
    bytes = bytes.subspan(rounds * kRoundBytes);
  }
  for (std::size_t at = 0; at < bytes.size(); at += 2) {
    const std::byte high = at + 1 < bytes.size() ? bytes[at + 1] : std::byte{0};
    sums.add_word(std::to_integer<unsigned>(bytes[at]) | std::to_integer<unsigned>(high) << 8);
  }
  return swap_bytes_of_halves(reduce(sums.prefixes) << 16 | reduce(sums.words));
}

std::span<const std::byte> check_fletcher32(std::span<const std::byte> stored) {
  std::uint32_t expected = 0;
  if (stored.size() < sizeof expected) throw CorruptChunk("its Fletcher-32 checksum is missing");
  const std::span<const std::byte> bytes = stored.first(stored.size() - sizeof expected);
  std::memcpy(&expected, bytes.data() + bytes.size(), sizeof expected);
  const std::uint32_t found = fletcher32(bytes);
  // Before 1.6.3, libhdf5 summed the words in the machine's own byte order.
  if (expected != found && expected != swap_bytes_of_halves(found))
    throw CorruptChunk("its Fletcher-32 checksum is wrong");
  return bytes;
}

}  // namespace stoker
