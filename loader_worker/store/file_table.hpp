#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "loader_worker/store/data_file.hpp"

namespace stoker {

// As the limit on descriptors allows.
std::size_t most_open_files(std::size_t descriptors_each);

// Keeps as many of a stream's files open as the limit on descriptors allows, and as many mapped
// as the budget for page tables does.
class FileTable {
 public:
  FileTable(KnownFiles files, std::uint64_t mappable_bytes, Pulse& pulse);

  std::uint32_t count() const { return files_.count; }
  std::uint64_t bytes_of(std::uint32_t file) const { return files_.at(file).stamp.bytes; }

  // Opens a file for the present round. Null if the round already has as many as can be open.
  DataFile* use(std::uint32_t file);
  // Null if the file is beyond the budget.
  const std::byte* map(DataFile& file);
  // Null unless it is mapped already.
  const std::byte* mapped(std::uint32_t file) const {
    return slots_[file].file ? slots_[file].file->mapped() : nullptr;
  }

  void begin_round();
  // Throws if a file of this round has changed.
  void check_round() const;

 private:
  struct Slot {
    std::unique_ptr<DataFile> file;
    std::uint64_t round = 0;
  };

  void close_one();

  KnownFiles files_;
  Pulse& pulse_;
  std::size_t most_open_;
  std::uint64_t mappable_bytes_;
  std::vector<Slot> slots_;
  std::deque<std::uint32_t> open_;  // oldest first
  std::vector<std::uint32_t> in_round_;
  std::uint64_t round_ = 1;
};

}  // namespace stoker
