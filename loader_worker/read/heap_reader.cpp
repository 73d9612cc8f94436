#include "loader_worker/read/heap_reader.hpp"

#include <fmt/format.h>
#include <algorithm>
#include "common/error.hpp"
#include "common/text.hpp"
#include "loader_worker/codec/corrupt_chunk.hpp"

namespace stoker {
namespace {

constexpr std::size_t kMostHeapRows = 16384;
constexpr std::uint64_t kUsualCollectionBytes = 64 * kKiB;

std::uint64_t collection_of(const HeapRow& row) {
  return row.object >> kObjectNumberBits;
}

std::uint32_t object_number_of(const HeapRow& row) {
  return row.object & ((1U << kObjectNumberBits) - 1);
}

}  // namespace

void HeapReader::add(const HeapRow& row) {
  if (row.entries > 0) rows_.push_back(row);
  if (rows_.size() == kMostHeapRows) finish();
}

void HeapReader::finish() {
  std::ranges::sort(
      rows_, {}, [](const HeapRow& row) { return std::pair(row.source->data_file, row.object); });
  std::vector<Collection> collections;
  for (auto first = rows_.begin(); first != rows_.end();) {
    const auto end = std::find_if(first, rows_.end(), [&](const HeapRow& row) {
      return row.source->data_file != first->source->data_file ||
             collection_of(row) != collection_of(*first);
    });
    const std::span<HeapRow> rows(std::exchange(first, end), end);
    collections.push_back({rows, rows.size()});
  }
  std::vector<Extent> extents;
  while (!collections.empty()) {
    extents.clear();
    for (const Collection& collection : collections) extents.push_back(next_extent(collection));
    chunks_.fetcher->fetch(extents, [&](std::size_t index, std::span<const std::byte> bytes) {
      go_on(collections[index], bytes);
    });
    std::erase_if(collections,
                  [](const Collection& collection) { return collection.rows_left == 0; });
  }
  begin();
}

std::uint64_t HeapReader::bytes_of(const HeapRow& row) const {
  return row.entries * chunks_.catalog.layout_of(*row.source).element.bytes;
}

Extent HeapReader::next_extent(const Collection& collection) const {
  const HeapRow& first = collection.rows.front();
  const HeapWalk& walk = collection.walk;
  const std::uint64_t file_bytes = chunks_.catalog.file(first.source->data_file).stamp.bytes;
  const std::uint64_t offset = std::min(collection_of(first) + walk.offset(), file_bytes - 1);
  // A large object is the first of its collection.
  const std::uint64_t bytes =
      walk.offset() == 0
          ? std::max(kSmallestReadBytes, object_number_of(first) == 1
                                             ? 2 * HeapWalk::kHeaderBytes + bytes_of(first)
                                             : 0)
          : std::max(walk.needed_bytes(), std::min(walk.bytes_left(), kUsualCollectionBytes));
  return {first.source->data_file, offset, std::min(bytes, file_bytes - offset)};
}

void HeapReader::go_on(Collection& collection, std::span<const std::byte> bytes) try {
  chunks_.pulse.step(bytes.size());
  const auto rows_of = [&](std::uint32_t number) {
    return std::ranges::equal_range(collection.rows, number, {}, object_number_of);
  };
  const auto is_wanted = [&](std::uint32_t number, std::uint64_t size) {
    const auto rows = rows_of(number);
    for (const HeapRow& row : rows) {
      if (bytes_of(row) != size || row.target == nullptr)
        throw CorruptChunk("its heap contradicts it");
    }
    return !rows.empty();
  };
  collection.walk.go_on(
      bytes, is_wanted, [&](std::uint32_t number, std::span<const std::byte> elements) {
        for (HeapRow& row : rows_of(number)) {
          const Source& source = *row.source;
          const std::uint64_t value_bytes = dtype_size(row.dtype);
          std::array axes{CopyAxis{row.entries * chunks_.catalog.layout_of(source).element.values,
                                   value_bytes, row.value_stride}};
          strided_copy(std::exchange(row.target, nullptr),
                       chunks_.values_of(source, source.stored_row(row.row), row.dtype, elements),
                       axes, value_bytes);
          --collection.rows_left;
        }
      });
  if (collection.rows_left > 0 && collection.walk.needed_bytes() == 0)
    throw CorruptChunk("its heap lacks it");
} catch (const CorruptChunk& error) {
  const HeapRow& row = *std::find_if(collection.rows.begin(), collection.rows.end() - 1,
                                     [](const HeapRow& each) { return each.target != nullptr; });
  throw DataError(fmt::format(
      "{} has a corrupt list at or near row {}, byte {}: {}. Restore the file.",
      chunks_.catalog.describe(*row.source), format_count(row.source->stored_row(row.row)),
      format_count(collection_of(row)), error.what()));
}

}  // namespace stoker
