#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "loader_worker/distant/cache_folder.hpp"
#include "loader_worker/store/stamp.hpp"

namespace stoker {

// Whole pages of a data file, from `offset` on. The file's last may be short.
struct Pages {
  std::uint64_t offset = 0;
  std::span<std::byte> bytes;

  std::uint64_t end() const { return offset + bytes.size(); }
  Pages between(std::uint64_t from, std::uint64_t until) const {
    return {from, bytes.subspan(from - offset, until - from)};
  }
};

// What "cache_dir" keeps of one version of one data file. A file there mirrors 4 MiB of it, behind
// a table with a seal for each page: a hash of that version, its identity, the page's place and its
// bytes. So whatever is torn, damaged or not yet written counts as absent, and nobody needs a lock
// or an fsync. Any thread may call.
class BlockCache {
 public:
  // `identity` tells the file from others that have had its path, size and times.
  BlockCache(std::shared_ptr<CacheFolder> folder, const KnownFile& file, std::uint64_t identity);

  // Stands for the file's path, size and times.
  static std::uint64_t version_of(const KnownFile& file);

  struct Lack {
    Pages pages;            // from the first that is absent to the last
    bool has_room = false;  // for any of them
  };
  // Fills in what it has.
  Lack load(Pages pages, bool makes_room) const;
  void keep(Pages pages) const;

 private:
  struct Mirror;
  // Calls `visit` with each mirror that the pages lie in, and its share of them.
  void for_each_mirror(Pages pages, bool makes_room, const auto& visit) const;
  std::uint64_t seal_of(Pages pages, std::uint64_t offset) const;

  std::shared_ptr<CacheFolder> folder_;
  std::uint64_t version_;
  std::uint64_t identity_;
  std::uint64_t file_bytes_;
};

}  // namespace stoker
