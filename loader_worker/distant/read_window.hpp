#pragma once

#include <deque>
#include <memory>

#include "common/arithmetic.hpp"
#include "loader_worker/distant/courier.hpp"
#include "loader_worker/store/data_file.hpp"

namespace stoker {

inline constexpr std::uint64_t kNarrowestPaneBytes = 32 * kKiB;

// Formats read a few hundred bytes at a time, and each would be a round trip. This reads around
// them, and ahead where it is told to, and keeps the latest of that for all of a worker's files.
class ReadWindow {
 public:
  ReadWindow(Courier& courier, Pulse& pulse) : courier_(courier), pulse_(pulse) {}

  // It must not outlast this.
  std::shared_ptr<Detour> detour_to(std::shared_ptr<DistantFile> file);

 private:
  class FileDetour;
  struct Pane {
    const DistantFile* file = nullptr;
    Delivery delivery;
  };

  Delivery* find(const DistantFile& file, std::uint64_t offset, std::uint64_t bytes);
  Delivery& add(const std::shared_ptr<DistantFile>& file, std::uint64_t offset,
                std::uint64_t bytes);
  void forget(const DistantFile& file);

  Courier& courier_;
  Pulse& pulse_;
  std::deque<Pane> panes_;  // latest first
  std::uint64_t held_bytes_ = 0;
};

}  // namespace stoker
