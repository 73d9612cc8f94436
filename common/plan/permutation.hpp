#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>

namespace stoker {

// Stored loader states and checkpoints rely on the orders of this folder. Changing any of them
// needs a new version, with the old one kept.
inline constexpr std::uint32_t kOrderVersion = 1;

// Mixes numbers into a key; their order matters.
std::uint64_t derive_key(std::initializer_list<std::uint64_t> parts);

std::uint64_t hash_bytes(std::span<const std::byte> bytes);

// A pseudo-random order of 0..size-1 that takes no memory: a Feistel network over the next power of
// two, applied again to any value that falls outside.
class Permutation {
 public:
  Permutation(std::uint64_t size, std::uint64_t key);

  std::uint64_t at(std::uint64_t position) const;
  // The values at `first` and the positions after it. Several times faster than at() for each.
  void fill(std::uint64_t first, std::span<std::uint64_t> values) const;
  // Replaces each value by its position.
  void invert(std::span<std::uint64_t> values) const;

 private:
  static constexpr std::size_t kRounds = 8;

  void encrypt(std::span<std::uint64_t> values) const;
  void decrypt(std::span<std::uint64_t> values) const;

  std::uint64_t size_;
  unsigned low_bits_;
  unsigned high_bits_;
  std::array<std::uint32_t, kRounds> round_keys_{};
};

}  // namespace stoker
