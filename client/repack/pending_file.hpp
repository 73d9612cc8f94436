#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

#include "common/os/descriptor.hpp"

namespace stoker {

// A file that appears under its name only when it is complete. Until then it has no name, so even
// SIGKILL leaves nothing. Where the file system can't do that (NFS), it has a hidden one, which the
// destructor removes, or else the next one in that folder. Every failure is an Error that names the
// file.
class PendingFile {
 public:
  PendingFile(std::filesystem::path path, bool may_replace);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  Descriptor share() const;
  std::uint64_t size() const;

  // Takes the disk's space for the present size, where the file system can.
  void reserve();
  void read(std::uint64_t offset, std::span<std::byte> bytes) const;
  void write(std::uint64_t offset, std::span<const std::byte> bytes);
  // For bytes that won't change again: they start for the disk at once, so the end comes sooner.
  void write_finally(std::uint64_t offset, std::span<const std::byte> bytes);

  void sync();
  void publish();

 private:
  void check(int code) const;
  [[noreturn]] void refuse_to_replace() const;
  std::filesystem::path hidden_name() const;
  int link_as(const std::filesystem::path& name) const;

  std::filesystem::path path_;
  bool may_replace_;
  std::filesystem::path hidden_;  // its name so far, if it has one
  Descriptor file_;
};

}  // namespace stoker
