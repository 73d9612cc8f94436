#include "tests/fuzz/harness.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include <numeric>
#include "common/arithmetic.hpp"
#include "common/error.hpp"
#include "loader_worker/array/grid.hpp"
#include "loader_worker/codec/filters.hpp"
#include "loader_worker/codec/global_heap.hpp"
#include "loader_worker/format/npy/header.hpp"
#include "loader_worker/values/lists.hpp"

namespace stoker {
namespace {

constexpr std::array kFilterIds{kDeflateFilter, kShuffleFilter, kFletcher32Filter, kLzfFilter,
                                kBloscFilter,   kLz4Filter,     kBitshuffleFilter, kZstdFilter,
                                kBzip2Filter,   kBlosc2Filter};

// Memory that ends at a forbidden page. AddressSanitizer doesn't see into the system's compression
// libraries, but this does.
class FencedMemory {
 public:
  static constexpr std::size_t kBytes = 64 * kKiB;

  FencedMemory()
      : start_(static_cast<std::byte*>(
            mmap(nullptr, 3 * kBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
    require(mprotect(start_ + kBytes, kBytes, PROT_READ | PROT_WRITE) == 0, "there is memory");
  }
  FencedMemory(const FencedMemory&) = delete;
  FencedMemory& operator=(const FencedMemory&) = delete;
  ~FencedMemory() { munmap(start_, 3 * kBytes); }

  std::span<std::byte> last(std::size_t bytes) { return {start_ + 2 * kBytes - bytes, bytes}; }

 private:
  std::byte* start_;
};

class Input {
 public:
  explicit Input(std::span<const std::byte> bytes) : rest_(bytes) {}

  unsigned take_byte() {
    if (rest_.empty()) return 0;
    return std::to_integer<unsigned>(std::exchange(rest_, rest_.subspan(1)).front());
  }

  std::size_t take_size() {
    const std::size_t low = take_byte();
    return low | take_byte() << 8;
  }

  std::optional<Filter> take_filter(std::uint32_t id) {
    const unsigned width = take_byte();
    return parse_filter(id, std::array{width, 0U, width, take_byte(), take_byte()});
  }

  std::span<const std::byte> take_chunk() {
    static FencedMemory memory;
    const std::span<std::byte> chunk = memory.last(std::min(rest_.size(), FencedMemory::kBytes));
    std::ranges::copy(rest_.first(chunk.size()), chunk.begin());
    return chunk;
  }

 private:
  std::span<const std::byte> rest_;
};

std::optional<std::vector<std::byte>> undo_over(std::byte background, const Filter& filter,
                                                std::span<const std::byte> stored,
                                                std::size_t room_bytes) {
  static FencedMemory memory;
  const std::span<std::byte> room = memory.last(room_bytes);
  std::ranges::fill(room, background);
  try {
    const std::span<const std::byte> result = undo_filter(filter, stored, room);
    return std::vector(result.begin(), result.end());
  } catch (const CorruptChunk&) {
    return std::nullopt;
  }
}

bool fuzz_filter(std::uint32_t id, Input input) {
  const std::size_t room_bytes = input.take_size();
  const std::optional<Filter> filter = input.take_filter(id);
  if (!filter) return false;
  const std::span<const std::byte> stored = input.take_chunk();
  const auto result = undo_over(std::byte{0x00}, *filter, stored, room_bytes);
  require(!result || result == undo_over(std::byte{0xff}, *filter, stored, room_bytes),
          "every byte of a result comes from the chunk");
  return result.has_value();
}

bool fuzz_pipeline(Input input) {
  const std::size_t chunk_bytes = input.take_size();
  std::vector<Filter> filters(input.take_byte() % 9);
  const std::uint32_t skipped = input.take_byte();
  for (Filter& filter : filters) {
    const auto parsed = input.take_filter(kFilterIds[input.take_byte() % kFilterIds.size()]);
    if (!parsed) return false;
    filter = *parsed;
  }
  try {
    ChunkDecoder decoder;
    const auto result = decoder.decode(filters, skipped, input.take_chunk(), chunk_bytes);
    require(std::vector(result.begin(), result.end()).size() == chunk_bytes,
            "all of a decoded chunk can be read");
    return true;
  } catch (const CorruptChunk&) {
    return false;
  }
}

void require_within_element(const ElementType& type) {
  for (const ElementType& member : type.members) {
    require(member.bytes <= type.bytes && member.offset <= type.bytes - member.bytes,
            "a member lies within its record");
    require_within_element(member);
  }
  require(type.kind != ElementType::Kind::kNumbers ||
              type.bytes == element_count(type.shape) * dtype_size(type.dtype),
          "numbers fill their element");
}

bool fuzz_npy(Input input) {
  const std::span<const std::byte> start = input.take_chunk();
  try {
    const ArrayFacts facts =
        parse_npy_header({reinterpret_cast<const char*>(start.data()), start.size()});
    require(*facts.address <= start.size(), "the values follow the header");
    require_within_element(facts.element);
    const std::vector<std::string> members = member_names(facts.element);
    grid_of(facts,
            choose_elements(facts.element,
                            {members.begin(), members.begin() + (members.empty() ? 0 : 1)})
                .format,
            Reading::kStored);
    return true;
  } catch (const Unreadable&) {
    return false;
  }
}

// However the bytes are cut into pieces, the same objects are found.
bool fuzz_heap(Input input) {
  const std::size_t piece_bytes = input.take_byte();
  const std::span<const std::byte> heap = input.take_chunk();
  const auto objects_in =
      [&](std::size_t at_once) -> std::optional<std::vector<std::vector<std::byte>>> {
    std::vector<std::vector<std::byte>> objects;
    const auto keep = [&](std::uint32_t, std::span<const std::byte> bytes) {
      objects.emplace_back(bytes.begin(), bytes.end());
    };
    try {
      for (HeapWalk walk; walk.needed_bytes() > 0;) {
        const auto rest = heap.subspan(std::min(walk.offset(), heap.size()));
        walk.go_on(
            rest.first(std::min(std::max(at_once, walk.needed_bytes()), rest.size())),
            [](std::uint32_t number, std::uint64_t) { return number % 2 == 1; }, keep);
      }
    } catch (const CorruptChunk&) {
      return std::nullopt;
    }
    return objects;
  };
  const auto objects = objects_in(piece_bytes);
  require(objects == objects_in(heap.size()), "pieces don't show in a heap's objects");
  return objects.has_value();
}

DType take_real_dtype(Input& input) {
  return static_cast<DType>(input.take_byte() % static_cast<unsigned>(DType::kComplex64));
}

bool fuzz_offsets(Input input) {
  const DType dtype = take_real_dtype(input);
  const std::uint64_t entries = input.take_size();
  OffsetParser parser(entries);
  if (!parser.add(dtype, input.take_chunk())) return false;
  require(parser.last() <= entries && std::accumulate(parser.lengths.begin(), parser.lengths.end(),
                                                      parser.first()) == parser.last(),
          "rows lie end to end within the entries");
  return true;
}

bool fuzz_sparse(Input input) {
  static FencedMemory memory;
  SparseRow row{take_real_dtype(input), input.take_byte() % 2 == 0 ? DType::kInt32 : DType::kInt64};
  const std::uint64_t width = input.take_byte();
  const std::span<const std::byte> bytes = input.take_chunk();
  row.entries = bytes.size() / (dtype_size(row.dtype) + dtype_size(row.places_dtype));
  row.values = bytes.data();
  row.places = bytes.last(row.entries * dtype_size(row.places_dtype)).data();
  return make_dense(row, width, memory.last(width * dtype_size(row.dtype)).data());
}

}  // namespace

bool fuzz(std::string_view target, std::span<const std::byte> input) {
  if (target == "npy") return fuzz_npy(Input(input));
  if (target == "heap") return fuzz_heap(Input(input));
  if (target == "offsets") return fuzz_offsets(Input(input));
  if (target == "sparse") return fuzz_sparse(Input(input));
  if (target == "pipeline") return fuzz_pipeline(Input(input));
  const auto* id = std::ranges::find(kFilterIds, target, name_of_filter);
  require(id != kFilterIds.end(), "a target is named after a filter");
  return fuzz_filter(*id, Input(input));
}

}  // namespace stoker
