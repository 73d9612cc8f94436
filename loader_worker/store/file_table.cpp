#include "loader_worker/store/file_table.hpp"

#include <sys/resource.h>

#include <algorithm>

namespace stoker {

std::size_t most_open_files(std::size_t descriptors_each) {
  constexpr rlim_t kKeptForLibhdf5 = 64;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<rlim_t>(
      (std::max(limit.rlim_cur, kKeptForLibhdf5) - kKeptForLibhdf5) / descriptors_each, 1, 8192);
}

FileTable::FileTable(KnownFiles files, std::uint64_t mappable_bytes, Pulse& pulse)
    : files_(std::move(files)),
      pulse_(pulse),
      // A file may take two: one through the page cache, and one past it.
      most_open_(most_open_files(2)),
      // A mapping that is soon closed again costs more than it saves.
      mappable_bytes_(files_.count <= most_open_ ? mappable_bytes : 0),
      slots_(files_.count) {}

DataFile* FileTable::use(std::uint32_t file) {
  Slot& slot = slots_[file];
  if (slot.round == round_) return slot.file.get();
  if (in_round_.size() == most_open_) return nullptr;
  if (!slot.file) {
    if (open_.size() == most_open_) close_one();
    const KnownFile known = files_.at(file);
    pulse_.set_place(known.path, 0);
    pulse_.step();
    slot.file =
        std::make_unique<DataFile>(pulse_.while_reading([&] { return reopen(known); }), pulse_);
    open_.push_back(file);
  }
  slot.round = round_;
  in_round_.push_back(file);
  return slot.file.get();
}

void FileTable::close_one() {
  const auto oldest =
      std::ranges::find_if(open_, [&](std::uint32_t file) { return slots_[file].round != round_; });
  slots_[*oldest].file.reset();
  open_.erase(oldest);
}

const std::byte* FileTable::map(DataFile& file) {
  if (file.mapped() != nullptr || file.bytes() > mappable_bytes_) return file.mapped();
  mappable_bytes_ -= file.bytes();
  return file.map();
}

void FileTable::begin_round() {
  ++round_;
  in_round_.clear();
}

void FileTable::check_round() const {
  for (const std::uint32_t file : in_round_) slots_[file].file->require_unchanged();
}

}  // namespace stoker
