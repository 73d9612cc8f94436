// A set of rows that finds its nth quickly. It takes about a bit for each row that it spans, or 24
// bytes for each run of rows where that is less.
#pragma once

#include <cstdint>
#include <iterator>
#include <memory>
#include <span>
#include <vector>

namespace stoker {

inline constexpr std::uint64_t kWordBits = 64;

// In a set with a stride, the rows from `first` at that stride. The next would be `end`.
struct RowRange {
  std::uint64_t first = 0;
  std::uint64_t end = 0;

  std::uint64_t size() const { return end - first; }
  bool operator==(const RowRange&) const = default;
};

// It never changes, and copies share their memory.
class RowSet {
  // One run, or several that lie close together, as bits. It ends where the next piece starts, and
  // the last piece only marks the end. No run is cut between two.
  struct Piece {
    std::uint64_t first_index = 0;
    std::uint64_t first_row = 0;
    std::uint64_t first_word = 0;
  };

 public:
  class Builder;
  class Iterator;

  RowSet() = default;
  explicit RowSet(RowRange rows);
  // Reads in place what write_to wrote.
  explicit RowSet(std::span<const std::byte> written);

  std::uint64_t size() const { return pieces_.empty() ? 0 : pieces_.back().first_index; }
  bool empty() const { return size() == 0; }
  bool shares_memory_with(const RowSet& other) const {
    return pieces_.data() == other.pieces_.data();
  }

  // Indices count the set's own rows, from 0.
  std::uint64_t row_at(std::uint64_t index) const;
  void replace_by_rows(std::span<std::uint64_t> indices) const;
  std::uint64_t count_before(std::uint64_t row) const;

  // These give whole runs, but the last two cut off what lies before their start.
  Iterator begin() const;
  Iterator from_index(std::uint64_t index) const;
  Iterator from_row(std::uint64_t row) const;
  static std::default_sentinel_t end() { return {}; }

  std::uint64_t bytes() const;
  void write_to(std::span<std::byte> bytes) const;

 private:
  const Piece* piece_by(std::uint64_t Piece::* key, std::uint64_t value) const;
  void search_in_step(std::span<std::uint64_t> indices) const;
  std::span<const std::uint64_t> words_of(const Piece* piece) const {
    return words_.subspan(piece->first_word, piece[1].first_word - piece->first_word);
  }

  std::shared_ptr<const void> owner_;
  std::uint64_t stride_ = 1;
  std::span<const Piece> pieces_;
  std::span<const std::uint64_t> words_;
};

// The set must outlive it, and stay where it is.
class RowSet::Iterator {
 public:
  const RowRange& operator*() const { return run_; }
  const RowRange* operator->() const { return &run_; }
  Iterator& operator++();
  bool operator==(std::default_sentinel_t /*end*/) const { return piece_ == nullptr; }

 private:
  friend RowSet;
  void find_run_from(std::uint64_t row);

  const RowSet* set_ = nullptr;
  const Piece* piece_ = nullptr;
  RowRange run_;
};

class RowSet::Builder {
 public:
  explicit Builder(std::uint64_t stride = 1) : stride_(stride) {}

  // The rows come after all earlier ones.
  void add(RowRange rows) {
    if (rows.first >= rows.end) return;
    if (rows.first != open_.end) {
      close_run();
      open_.first = rows.first;
    }
    open_.end = rows.end;
  }
  void add(std::uint64_t row) { add({row, row + stride_}); }

  // With the second copy that growing makes for a moment.
  std::uint64_t peak_bytes() const;
  RowSet finish() &&;

 private:
  void close_run();
  void set_bits(RowRange rows);

  std::uint64_t stride_;
  std::vector<Piece> pieces_;
  std::vector<std::uint64_t> words_;
  RowRange open_;  // the last run, which may yet grow
  std::uint64_t closed_rows_ = 0;
  std::uint64_t closed_end_ = 0;
};

// Whether two sets have a row in common, when each counts from the start of its own range.
bool overlap_within(const RowSet& one, RowRange part_of_one, const RowSet& other,
                    RowRange part_of_other);

}  // namespace stoker
