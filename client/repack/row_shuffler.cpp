#include "client/repack/row_shuffler.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "common/arithmetic.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kWriteBytes = 1 * kMiB;  // enough to be worth a disk's seek
constexpr std::uint64_t kSmallBucketBytes = 16 * kMiB;
constexpr std::uint64_t kSortingBytesPerRow = 28;

// Small buckets suit the processor's caches, but there should be few enough for large trays.
std::uint64_t choose_bucket_rows(const Vacancy& vacancy, std::uint64_t memory_bytes) {
  if (vacancy.row_bytes >= kWriteBytes) return 1;  // each goes straight to its place
  const std::uint64_t row_cost = vacancy.row_bytes + kSortingBytesPerRow;
  const std::uint64_t trays = divide_up(RowShuffler::dealing_bytes(memory_bytes), kWriteBytes);
  const std::uint64_t wanted =
      std::max(kSmallBucketBytes / row_cost, divide_up(vacancy.rows, trays));
  return std::clamp<std::uint64_t>(std::min(wanted, memory_bytes / 2 / row_cost), 1, UINT32_MAX);
}

}  // namespace

RowShuffler::RowShuffler(PendingFile& file, const Vacancy& vacancy, const Permutation& destinations,
                         std::uint64_t memory_bytes)
    : file_(file),
      vacancy_(vacancy),
      destinations_(destinations),
      bucket_rows_(choose_bucket_rows(vacancy, memory_bytes)),
      buckets_(divide_up(vacancy.rows, bucket_rows_)),
      tray_rows_(bucket_rows_ == 1
                     ? 0
                     : std::min(kWriteBytes, dealing_bytes(memory_bytes) / buckets_.size()) /
                           vacancy.row_bytes),
      trays_(buckets_.size() * tray_rows_ * vacancy.row_bytes) {}

void RowShuffler::deal(std::span<const std::byte> rows) {
  const std::uint64_t row_bytes = vacancy_.row_bytes;
  std::vector<std::uint64_t> destinations(rows.size() / row_bytes);
  destinations_.fill(dealt_rows_, destinations);
  dealt_rows_ += destinations.size();
  for (std::size_t index = 0; index < destinations.size(); ++index) {
    const std::span<const std::byte> row = rows.subspan(index * row_bytes, row_bytes);
    const std::size_t bucket = destinations[index] / bucket_rows_;
    if (tray_rows_ == 0) {
      append(bucket, row);
      continue;
    }
    std::uint64_t& held = buckets_[bucket].held_rows;
    std::memcpy(&tray_of(bucket)[held * row_bytes], row.data(), row_bytes);
    if (++held == tray_rows_) empty_tray(bucket);
  }
}

void RowShuffler::finish(const std::function<void(std::uint64_t)>& on_written) {
  const std::uint64_t row_bytes = vacancy_.row_bytes;
  if (bucket_rows_ == 1) return on_written(vacancy_.rows * row_bytes);
  for (std::size_t bucket = 0; bucket < buckets_.size(); ++bucket) empty_tray(bucket);
  trays_ = std::vector<std::byte>();

  const std::uint64_t rows_a_write = divide_up(kWriteBytes, row_bytes);
  std::vector<std::byte> dealt;
  std::vector<std::byte> ordered(rows_a_write * row_bytes);
  for (std::uint64_t first = 0; first < vacancy_.rows; first += bucket_rows_) {
    const auto places = dealt_places(first, std::min(bucket_rows_, vacancy_.rows - first));
    dealt.resize(places.size() * row_bytes);
    file_.read(address_of(first), dealt);
    for (std::uint64_t start = 0; start < places.size(); start += rows_a_write) {
      const std::uint64_t count = std::min(rows_a_write, places.size() - start);
      for (std::uint64_t row = 0; row < count; ++row)
        std::memcpy(&ordered[row * row_bytes], &dealt[places[start + row] * row_bytes], row_bytes);
      file_.write_finally(address_of(first + start), std::span(ordered).first(count * row_bytes));
      on_written(count * row_bytes);
    }
  }
}

std::uint64_t RowShuffler::address_of(std::uint64_t row) const {
  return vacancy_.address + row * vacancy_.row_bytes;
}

std::span<std::byte> RowShuffler::tray_of(std::size_t bucket) {
  const std::uint64_t bytes = tray_rows_ * vacancy_.row_bytes;
  return std::span(trays_).subspan(bucket * bytes, bytes);
}

void RowShuffler::append(std::size_t bucket, std::span<const std::byte> rows) {
  file_.write(address_of(bucket * bucket_rows_ + buckets_[bucket].written_rows), rows);
  buckets_[bucket].written_rows += rows.size() / vacancy_.row_bytes;
}

void RowShuffler::empty_tray(std::size_t bucket) {
  const std::uint64_t rows = std::exchange(buckets_[bucket].held_rows, 0);
  append(bucket, tray_of(bucket).first(rows * vacancy_.row_bytes));
}

// Rows were dealt in the order of the input.
std::vector<std::uint32_t> RowShuffler::dealt_places(std::uint64_t first_row,
                                                     std::uint64_t rows) const {
  std::vector<std::uint64_t> sources(rows);
  std::iota(sources.begin(), sources.end(), first_row);
  destinations_.invert(sources);
  std::vector<std::pair<std::uint64_t, std::uint32_t>> by_source(rows);
  for (std::uint32_t row = 0; row < rows; ++row) by_source[row] = {sources[row], row};
  std::ranges::sort(by_source, {}, &std::pair<std::uint64_t, std::uint32_t>::first);
  std::vector<std::uint32_t> places(rows);
  for (std::uint32_t place = 0; place < rows; ++place) places[by_source[place].second] = place;
  return places;
}

}  // namespace stoker
