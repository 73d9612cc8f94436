#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>

#include "common/shm/pulse.hpp"

namespace stoker {

// A directory of results that took long to work out, one file each, which any number of processes
// share. Whatever goes wrong with it is only a miss.
//
// A file holds its format's number, its whole key, the value and a checksum. It is written under
// another name and then renamed, and never changed.
class DiskCache {
 public:
  // Gives room for a value of that size. Room of another size makes it a miss.
  using Room = std::function<std::span<std::byte>(std::uint64_t)>;

  // None if $STOKER_CACHE is "off". None for a retry either, as the cache may be what hung.
  static std::optional<DiskCache> open(Pulse& pulse);

  // After a miss the room holds anything.
  bool find(std::string_view key, const Room& room) const;
  // The value is the parts, end to end. Makes space by deleting the entries longest unused.
  void store(std::string_view key, std::initializer_list<std::span<const std::byte>> parts) const;

 private:
  DiskCache(std::filesystem::path directory, Pulse& pulse)
      : directory_(std::move(directory)), pulse_(&pulse) {}

  std::filesystem::path path_of(std::string_view key) const;
  void make_space(std::uint64_t bytes) const;

  std::filesystem::path directory_;
  Pulse* pulse_;
};

}  // namespace stoker
