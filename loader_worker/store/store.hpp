// Where bytes are.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "loader_worker/store/stamp.hpp"

namespace stoker {

struct Plan;

// Bytes of one of a stream's files.
struct Extent {
  std::uint32_t file = 0;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

// Gets each extent's number and bytes, in order. The bytes last only for the call.
using Consume = std::function<void(std::size_t, std::span<const std::byte>)>;

class Fetcher {
 public:
  virtual ~Fetcher() = default;

  // Throws, perhaps after `consume` has seen wrong bytes, if a file has changed.
  virtual void fetch(std::span<const Extent> extents, const Consume& consume) = 0;
  // Where `fetch` is about to find an extent, if in memory. Only for prefetching.
  virtual const std::byte* mapped_address(const Extent& /*extent*/) const { return nullptr; }
};

class Store {
 public:
  virtual ~Store() = default;

  // Nothing if there is no such file.
  virtual std::optional<FileStamp> stamp(const std::string& path) = 0;
  // The matches of a glob, in any order.
  virtual std::vector<std::string> list(const std::string& pattern) = 0;
  // The path by which to open it now. Throws if it has changed.
  virtual std::string find(const KnownFile& file) = 0;
  virtual std::unique_ptr<Fetcher> fetcher(KnownFiles files, const Plan& plan) = 0;
};

}  // namespace stoker
