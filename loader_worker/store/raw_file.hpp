#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "common/os/aligned_buffer.hpp"
#include "common/os/descriptor.hpp"
#include "loader_worker/store/stamp.hpp"

namespace stoker {

// The system calls on an open data file, which any thread may make. Every failure is a DataError
// that names it.
class RawFile {
 public:
  explicit RawFile(std::string path);

  const std::string& path() const { return path_; }
  std::uint64_t bytes() const { return bytes_; }
  FileStamp stamp() const;
  std::uint64_t identity() const { return identity_; }  // equal for two names of one file
  bool is_named_by_link() const { return is_named_by_link_; }

  int descriptor() const { return descriptor_.get(); }
  // One that bypasses the page cache, or -1 where the file system has none.
  int direct_descriptor();
  // What direct reads' offsets and sizes must be multiples of. At most kDirectAlignment.
  std::uint64_t sector_bytes() const { return sector_bytes_; }
  void give_up_direct_reads() { refuses_direct_reads_ = true; }

  void read(std::uint64_t offset, std::span<std::byte> bytes);
  // Past the page cache. False unless it filled `room` or reached the file's end.
  bool read_directly(std::uint64_t offset, std::span<std::byte> room);

  // Call after reading, and before using what was read.
  void require_unchanged();
  bool is_locked_by_writer() const;

 private:
  std::string real_path() const;
  [[noreturn]] void throw_read_failure(std::uint64_t offset, int code);

  std::string path_;
  Descriptor descriptor_;
  bool is_named_by_link_ = false;
  std::uint64_t bytes_ = 0;
  std::uint64_t identity_ = 0;
  std::once_flag opening_direct_;
  Descriptor direct_;
  std::atomic<bool> refuses_direct_reads_ = false;
  std::uint64_t sector_bytes_ = kDirectAlignment;
  mutable std::mutex stamp_mutex_;
  FileStamp stamp_;
  std::string real_path_;  // when the stamp was taken
};

// Opens it wherever it is now, to be read at random. Throws if it has changed.
std::unique_ptr<RawFile> reopen(const KnownFile& file);

}  // namespace stoker
