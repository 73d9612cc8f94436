#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "client/repack/pending_file.hpp"
#include "common/protocol/repack_documents.hpp"

namespace stoker {

// Fills a vacancy with rows that arrive in order and belong anywhere, in bounded memory, with large
// writes and no other space on the disk. The vacancy is cut into buckets that fit in memory. Rows
// are first dealt out to their buckets, and then each bucket is read back and put in order. The
// result depends on the permutation alone.
class RowShuffler {
 public:
  // Of `memory_bytes`, dealing takes this much and leaves the rest to the stream.
  static std::uint64_t dealing_bytes(std::uint64_t memory_bytes) { return memory_bytes / 8; }

  RowShuffler(PendingFile& file, const Vacancy& vacancy, const Permutation& destinations,
              std::uint64_t memory_bytes);

  void deal(std::span<const std::byte> rows);
  // After the last row, and once the stream has given back its memory. Reports each write's size.
  void finish(const std::function<void(std::uint64_t)>& on_written);

 private:
  struct Bucket {
    std::uint64_t written_rows = 0;
    std::uint64_t held_rows = 0;
  };

  std::uint64_t address_of(std::uint64_t row) const;
  std::span<std::byte> tray_of(std::size_t bucket);
  void append(std::size_t bucket, std::span<const std::byte> rows);
  void empty_tray(std::size_t bucket);
  // For each row of a bucket, where among the bucket's rows it was dealt.
  std::vector<std::uint32_t> dealt_places(std::uint64_t first_row, std::uint64_t rows) const;

  PendingFile& file_;
  const Vacancy& vacancy_;
  Permutation destinations_;
  std::uint64_t bucket_rows_;
  std::vector<Bucket> buckets_;
  std::uint64_t tray_rows_;  // a bucket's rows that are gathered for one write; may be 0
  std::vector<std::byte> trays_;
  std::uint64_t dealt_rows_ = 0;
};

}  // namespace stoker
