#include "common/plan/permutation.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "common/os/vector_level.hpp"

namespace stoker {
namespace {

// Halves of fewer bits have too few round functions to reach all orders evenly.
constexpr unsigned kFewestBits = 8;

std::uint64_t mix64(std::uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

// The high bits are the well-mixed ones.
inline std::uint32_t mix32(std::uint32_t value) {
  value *= 0x9e3779b1;
  return (value ^ (value >> 15)) * 0x85ebca6b;
}

}  // namespace

std::uint64_t derive_key(std::initializer_list<std::uint64_t> parts) {
  std::uint64_t key = 0;
  for (const std::uint64_t part : parts) key = mix64(mix64(key + 0x9e3779b97f4a7c15) ^ part);
  return key;
}

std::uint64_t hash_bytes(std::span<const std::byte> bytes) {
  std::uint64_t hash = bytes.size();
  for (std::size_t at = 0; at < bytes.size(); at += sizeof hash) {
    std::uint64_t word = 0;
    std::memcpy(&word, &bytes[at], std::min(sizeof word, bytes.size() - at));
    hash = derive_key({hash, word});
  }
  return hash;
}

Permutation::Permutation(std::uint64_t size, std::uint64_t key) : size_(size) {
  const unsigned bits = std::max<unsigned>(kFewestBits, std::bit_width(size - (size > 0 ? 1 : 0)));
  low_bits_ = bits / 2;
  high_bits_ = bits - low_bits_;
  for (std::size_t round = 0; round < kRounds; ++round) {
    round_keys_[round] = static_cast<std::uint32_t>(derive_key({key, round}));
  }
}

// Rounds add, where the textbook uses exclusive-or, which would reach only even permutations.
void Permutation::encrypt(std::span<std::uint64_t> values) const {
  vectorised([values, keys = round_keys_, low_bits = low_bits_, high_bits = high_bits_] {
    const std::uint32_t low_mask = ~0U >> (32 - low_bits);
    const std::uint32_t high_mask = ~0U >> (32 - high_bits);
    for (std::uint64_t& value : values) {
      std::uint32_t low = static_cast<std::uint32_t>(value) & low_mask;
      auto high = static_cast<std::uint32_t>(value >> low_bits);
      for (std::size_t round = 0; round < kRounds; round += 2) {
        high = (high + (mix32(low ^ keys[round]) >> (32 - high_bits))) & high_mask;
        low = (low + (mix32(high ^ keys[round + 1]) >> (32 - low_bits))) & low_mask;
      }
      value = std::uint64_t{high} << low_bits | low;
    }
  });
}

void Permutation::decrypt(std::span<std::uint64_t> values) const {
  vectorised([values, keys = round_keys_, low_bits = low_bits_, high_bits = high_bits_] {
    const std::uint32_t low_mask = ~0U >> (32 - low_bits);
    const std::uint32_t high_mask = ~0U >> (32 - high_bits);
    for (std::uint64_t& value : values) {
      std::uint32_t low = static_cast<std::uint32_t>(value) & low_mask;
      auto high = static_cast<std::uint32_t>(value >> low_bits);
      for (std::size_t round = kRounds; round > 0; round -= 2) {
        low = (low - (mix32(high ^ keys[round - 1]) >> (32 - low_bits))) & low_mask;
        high = (high - (mix32(low ^ keys[round - 2]) >> (32 - high_bits))) & high_mask;
      }
      value = std::uint64_t{high} << low_bits | low;
    }
  });
}

void Permutation::invert(std::span<std::uint64_t> values) const {
  decrypt(values);
  for (std::uint64_t& value : values) {
    while (value >= size_) decrypt({&value, 1});
  }
}

std::uint64_t Permutation::at(std::uint64_t position) const {
  do {
    encrypt({&position, 1});
  } while (position >= size_);
  return position;
}

void Permutation::fill(std::uint64_t first, std::span<std::uint64_t> values) const {
  constexpr std::size_t kBlock = 512;
  std::array<std::uint64_t, kBlock> walking;
  std::array<std::uint64_t, kBlock> places;
  for (std::size_t start = 0; start < values.size(); start += kBlock) {
    std::size_t count = std::min(kBlock, values.size() - start);
    const std::span<std::uint64_t> block = values.subspan(start, count);
    std::iota(block.begin(), block.end(), first + start);
    encrypt(block);
    count = 0;
    for (std::size_t i = 0; i < block.size(); ++i) {
      places[count] = start + i;
      count += block[i] >= size_ ? 1 : 0;
    }
    for (std::size_t i = 0; i < count; ++i) walking[i] = values[places[i]];
    while (count > 0) {
      encrypt({walking.data(), count});
      std::size_t outside = 0;
      for (std::size_t i = 0; i < count; ++i) {  // without a branch, which would be a coin toss
        const std::uint64_t value = walking[i];
        values[places[i]] = value;
        walking[outside] = value;
        places[outside] = places[i];
        outside += value >= size_ ? 1 : 0;
      }
      count = outside;
    }
  }
}

}  // namespace stoker
