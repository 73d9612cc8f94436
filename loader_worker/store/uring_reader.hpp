#pragma once

#include <memory>
#include <span>
#include <vector>

#include "common/os/aligned_buffer.hpp"
#include "loader_worker/store/data_file.hpp"
#include "loader_worker/store/store.hpp"

struct io_uring;

namespace stoker {

// Keeps many reads in flight. They land in private memory, since the kernel finishes them even
// after the process has been killed.
class UringReader {
 public:
  // Null where io_uring is missing or forbidden.
  static std::unique_ptr<UringReader> create(Pulse& pulse);
  // The errno that says why, or 0.
  static int obstacle();
  UringReader(const UringReader&) = delete;
  UringReader& operator=(const UringReader&) = delete;
  ~UringReader();

  void read(std::span<const Read> reads, bool bypass_page_cache, const Consume& consume);

 private:
  struct Flight {
    std::uint64_t start = 0;  // in the arena, counted on without wrapping
    std::uint64_t lead = 0;   // bytes read before the wanted ones, for alignment
    bool has_landed = false;
    int result = 0;
  };

  UringReader(Pulse& pulse, std::unique_ptr<io_uring> ring);
  void launch(std::span<const Read> reads, std::size_t oldest, bool bypass_page_cache);
  void await_landing();

  Pulse& pulse_;
  std::unique_ptr<io_uring> ring_;
  AlignedBuffer buffer_;
  std::span<std::byte> arena_;
  std::vector<Flight> flights_;
  std::size_t launched_ = 0;
  std::size_t in_flight_ = 0;
  std::uint64_t arena_end_ = 0;
};

}  // namespace stoker
