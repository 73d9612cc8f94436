#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "common/os/clock.hpp"
#include "loader_worker/distant/block_cache.hpp"
#include "loader_worker/store/mount.hpp"
#include "loader_worker/store/raw_file.hpp"

namespace stoker {

// What a read cost.
struct Receipt {
  std::uint64_t fetched_bytes = 0;  // from the file, and not from "cache_dir"
  Seconds latency{};                // of those
  Instant end;
  bool has_waited = false;  // for any disk or server
};

// A data file behind "cache_dir", if there is one. It is opened when a read first needs that. Any
// thread may call.
class DistantFile {
 public:
  using Open = std::function<std::shared_ptr<RawFile>(const KnownFile&)>;

  struct Manner {
    bool is_direct = false;  // past the page cache
    bool avoids_cache_dir = false;
  };

  DistantFile(KnownFile known, Mount mount, const std::shared_ptr<CacheFolder>& folder, Open open);

  const std::string& path() const { return known_.path; }
  std::uint64_t bytes() const { return known_.stamp.bytes; }
  Mount mount() const { return mount_; }

  // Fills at least the bytes from `first` to `end`, as the file had them when it became known.
  // `room` has the whole pages that they lie in.
  Receipt read(Pages room, std::uint64_t first, std::uint64_t end, Manner manner);
  // Fills all of `room` from "cache_dir", if it can.
  bool read_kept(Pages room) const;

 private:
  Pages within_file(Pages room) const;
  // Null if there is none.
  const BlockCache* cache() const;
  RawFile& raw(bool is_direct);
  void fetch(Pages room, std::uint64_t first, std::uint64_t end, bool is_direct);

  KnownFile known_;
  Mount mount_;
  std::shared_ptr<CacheFolder> folder_;
  mutable std::once_flag identifying_;
  mutable std::optional<BlockCache> cache_;
  std::mutex opening_;
  Open open_;
  std::shared_ptr<RawFile> raw_;
  bool was_direct_ = false;
};

}  // namespace stoker
