#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <unordered_set>
#include <vector>

#include "common/os/clock.hpp"
#include "common/os/descriptor.hpp"

namespace stoker {

// One user's files in "cache_dir", which all their processes keep within a size. Each takes its
// full room as it is made, and may be deleted at any time. Any thread may call.
//
// A shuffled pass over more than fits would evict all that it brought before the next pass needs
// it. So a stream evicts only what belongs to other data, and has lain unused since it began.
class CacheFolder {
 public:
  struct Name {
    std::uint64_t owner = 0;  // stands for one version of one data file
    std::uint64_t number = 0;
  };

  // Without `most_bytes`, it takes half of what would otherwise be free. Throws unless the folder
  // is this user's alone, or the disk is too full to make it.
  CacheFolder(const std::string& parent, std::uint64_t most_bytes);

  void protect(std::uint64_t owner);

  // One of that size, which is made if `may_add` and there is room. Closed on any failure.
  Descriptor open(Name name, std::uint64_t bytes, bool may_add);

 private:
  struct Victim {
    std::int64_t used_ns = 0;
    Name name;
  };

  void shrink_to_size();
  void remake_if_deleted() const;
  Descriptor open_present(Name name, std::uint64_t bytes) const;
  Descriptor add(Name name, std::uint64_t bytes);
  Descriptor lock_ledger() const;
  bool has_room(std::uint64_t held, std::uint64_t bytes) const;
  // Both return the bytes that the folder then holds.
  std::uint64_t count_files();
  std::uint64_t evict(std::uint64_t held, std::uint64_t bytes);

  std::string parent_;
  Descriptor folder_;
  std::uint64_t most_bytes_;
  std::int64_t start_ns_;
  std::mutex mutex_;  // of all below
  std::unordered_set<std::uint64_t> protected_;
  std::vector<Victim> victims_;  // least recently used last
  Instant next_attempt_;         // after the folder was found full, or its ledger locked
};

}  // namespace stoker
