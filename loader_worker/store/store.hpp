// Where bytes are.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "loader_worker/store/stamp.hpp"

namespace stoker {

class DataFile;
struct Plan;

// Bytes of one of a stream's files.
struct Extent {
  std::uint32_t file = 0;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;

  bool operator==(const Extent&) const = default;
};

// Lengthens `read` to take in an extent of the same file, if that follows it closely. A gap is less
// than a page, so that no page is read for nothing.
bool join(auto& read, const Extent& extent, std::uint64_t most_bytes) {
  constexpr std::uint64_t kPageBytes = 4096;
  const std::uint64_t end = extent.offset + extent.bytes;
  if (extent.offset < read.offset || extent.offset >= read.offset + read.bytes + kPageBytes ||
      end > read.offset + most_bytes)
    return false;
  read.bytes = std::max(read.bytes, end - read.offset);
  return true;
}

// Thrown by a fetch whose bytes are now on their way. Its work is to be done again, from its start.
struct Deferred {};

// Gets each extent's number and bytes, in order. The bytes last only for the call.
using Consume = std::function<void(std::size_t, std::span<const std::byte>)>;

using VisitFile = std::function<void(const KnownFile&)>;

class Fetcher {
 public:
  virtual ~Fetcher() = default;

  // Throws, perhaps after `consume` has seen wrong bytes, if a file has changed.
  virtual void fetch(std::span<const Extent> extents, const Consume& consume) = 0;
  // Where `fetch` is about to find an extent, if in memory. Only for prefetching.
  virtual const std::byte* mapped_address(const Extent& /*extent*/) const { return nullptr; }

  // Reads that share of all the files into the page cache.
  virtual void warm(std::uint32_t /*part*/, std::uint32_t /*parts*/) {}

  // The next fetches are for the work with that serial number. The first may throw Deferred, if
  // that is allowed.
  virtual void begin_work(std::uint64_t /*serial*/, bool /*may_defer*/) {}
  // Whether more reads should be in flight than the deferred work has.
  virtual bool wants_more_work() { return false; }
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

  virtual bool is_distant(const KnownFile& /*file*/) { return false; }
  // Visits them all, where they are distant in many threads at once. Throws the first one's
  // failure.
  virtual void for_each_file(const KnownFiles& files, const VisitFile& visit) {
    for (std::uint32_t file = 0; file < files.count; ++file) visit(files.at(file));
  }
};

// How formats get at their files.
using OpenDataFile = std::function<DataFile(const std::string& path)>;
// A hint that those are opened next, in place of any earlier one.
using ExpectDataFiles = std::function<void(std::span<const std::string> paths)>;

}  // namespace stoker
