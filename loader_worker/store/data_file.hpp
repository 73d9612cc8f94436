#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "common/os/aligned_buffer.hpp"
#include "common/os/descriptor.hpp"
#include "common/shm/pulse.hpp"
#include "loader_worker/store/stamp.hpp"

namespace stoker {

// An open data file. Every failure is a DataError that names it.
class DataFile {
 public:
  DataFile(std::string path, Pulse& pulse);

  const std::string& path() const { return path_; }
  const FileStamp& stamp() const { return stamp_; }
  KnownFile known() const { return {path_, stamp_}; }
  std::uint64_t identity() const { return identity_; }  // equal for two names of one file

  int descriptor() const { return descriptor_.get(); }
  // One that bypasses the page cache, or -1 where the file system has none.
  int direct_descriptor();
  // What direct reads' offsets and sizes must be multiples of. At most kDirectAlignment.
  std::uint64_t sector_bytes() const { return sector_bytes_; }
  void give_up_direct_reads() { direct_ = Descriptor(); }

  void read(std::uint64_t offset, std::span<std::byte> bytes);
  // Fewer where the file ends sooner.
  std::string read_up_to(std::uint64_t offset, std::uint64_t count);

  // Whether that byte is in the page cache, if the file system will say.
  std::optional<bool> is_cached(std::uint64_t offset);

  // The whole file, or null if it can't be mapped.
  const std::byte* map();
  const std::byte* mapped() const { return mapping_.get(); }

  // Call after reading, and before using what was read.
  void require_unchanged();
  bool is_locked_by_writer() const;

 private:
  bool read_directly(std::uint64_t offset, std::span<std::byte> bytes);
  std::string real_path() const;
  [[noreturn]] void throw_read_failure(std::uint64_t offset, int code);

  std::string path_;
  Pulse* pulse_;
  Descriptor descriptor_;
  std::optional<Descriptor> direct_;
  std::uint64_t sector_bytes_ = kDirectAlignment;
  FileStamp stamp_;
  std::string real_path_;  // when the stamp was taken
  std::uint64_t identity_ = 0;
  bool tells_what_is_cached_ = true;
  std::shared_ptr<const std::byte> mapping_;
};

// One system call's worth: neighbouring extents, merged.
struct Read {
  DataFile* file = nullptr;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

}  // namespace stoker
