#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "loader_worker/store/data_file.hpp"

namespace stoker {

// Bytes of one of the catalog's files.
struct Extent {
  std::uint32_t file = 0;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

// One system call's worth: neighbouring extents, merged.
struct Read {
  DataFile* file = nullptr;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

// Gets each extent's or read's number and bytes, in order. The bytes last only for the call.
using Consume = std::function<void(std::size_t, std::span<const std::byte>)>;

}  // namespace stoker
