#include "loader_worker/format/hdf5/short_chunks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "common/text.hpp"
#include "loader_worker/array/grid.hpp"
#include "loader_worker/format/hdf5/driver.hpp"
#include "loader_worker/format/hdf5/handle.hpp"
#include "loader_worker/values/typed_values.hpp"

namespace stoker {
namespace {

constexpr bool kLibraryChecksFinalSize = H5_VERSION_GE(2, 2, 0);
constexpr std::uint64_t kScaleOffsetHeaderBytes = 21;

bool packs_bits(const FilterStage& stage) {
  return stage.id == H5Z_FILTER_NBIT || stage.id == H5Z_FILTER_SCALEOFFSET;
}

// What n-bit keeps of an element.
std::uint64_t significant_bits(hid_t type) {
  switch (H5Tget_class(type)) {
    case H5T_INTEGER:
    case H5T_FLOAT: return H5Tget_precision(type);
    case H5T_ARRAY: {
      const Handle item(H5Tget_super(type));
      return H5Tget_size(type) / H5Tget_size(item.get()) * significant_bits(item.get());
    }
    case H5T_COMPOUND: {
      std::uint64_t bits = 0;
      for (int member = 0; member < H5Tget_nmembers(type); ++member)
        bits += significant_bits(Handle(H5Tget_member_type(type, member)).get());
      return bits;
    }
    default: return 8 * H5Tget_size(type);
  }
}

class ChunkCheck {
 public:
  ChunkCheck(hid_t dataset, const ArrayFacts& facts)
      : dataset_(dataset),
        facts_(facts),
        elements_(element_count(facts.chunk)),
        chunk_bytes_(saturating_product(elements_, facts.element.bytes)) {}

  // Undoes the filters that we know, from the outside, and looks at what the next would get.
  void check(const ChunkLocation& chunk, bool is_edge) {
    if (chunk.bytes > file_holding(dataset_).bytes())
      throw CorruptChunk("it is larger than its file");
    const std::span<std::byte> stored = stored_.reserve(chunk.bytes);
    file_holding(dataset_).read(chunk.address, stored);
    std::span<const std::byte> bytes = stored;
    const bool is_filtered = !is_edge || !facts_.stores_edge_chunks_unfiltered;
    for (std::size_t index = is_filtered ? facts_.filters.size() : 0, turn = 0; index-- > 0;) {
      const FilterStage& stage = facts_.filters[index];
      if ((chunk.skipped_filters >> index & 1) != 0) continue;
      if (packs_bits(stage) && keeps_every_bit(stage)) continue;
      if (packs_bits(stage)) return require_size(bytes, packed_bytes(stage, bytes));
      if (!stage.filter) return;
      const bool needs_room = stage.id != kFletcher32Filter;
      bytes = undo_filter(*stage.filter, bytes,
                          needs_room ? rooms_[turn++ % 2].reserve(4 * chunk_bytes_ + kKiB)
                                     : std::span<std::byte>());
    }
    require_size(bytes, chunk_bytes_);
  }

 private:
  static void require_size(std::span<const std::byte> bytes, std::uint64_t least) {
    if (bytes.size() >= least) return;
    throw CorruptChunk(fmt::format("it holds {} bytes, not {}", bytes.size(), least));
  }

  // It then leaves the bytes as they are.
  bool keeps_every_bit(const FilterStage& stage) const {
    std::array<unsigned, 2> values{};
    std::size_t count = values.size();
    H5Pget_filter_by_id2(Handle(H5Dget_create_plist(dataset_)).get(),
                         static_cast<H5Z_filter_t>(stage.id), nullptr, &count, values.data(), 0,
                         nullptr, nullptr);
    if (stage.id == H5Z_FILTER_NBIT) return values[1] != 0;
    return values[0] == H5Z_SO_INT && values[1] == 8 * facts_.element.bytes;
  }

  std::uint64_t packed_bytes(const FilterStage& stage, std::span<const std::byte> bytes) const {
    const auto bytes_for = [&](std::uint64_t bits) {
      return divide_up(saturating_product(elements_, bits), 8);
    };
    if (stage.id == H5Z_FILTER_NBIT)
      return bytes_for(significant_bits(Handle(H5Dget_type(dataset_)).get()));
    require_size(bytes, kScaleOffsetHeaderBytes);
    return kScaleOffsetHeaderBytes + bytes_for(load<std::uint32_t>(bytes.data(), 0));
  }

  hid_t dataset_;
  const ArrayFacts& facts_;
  std::uint64_t elements_;
  std::uint64_t chunk_bytes_;
  AlignedBuffer stored_;
  std::array<AlignedBuffer, 2> rooms_;
};

}  // namespace

void refuse_short_chunks(hid_t dataset, const ArrayFacts& facts, const Box& box, Pulse& pulse) {
  const bool is_checked =
      kLibraryChecksFinalSize && std::ranges::none_of(facts.filters, packs_bits);
  // Pointers have another size in the file than their type says.
  if (facts.filters.empty() || is_checked || facts.has_pointers) return;
  ChunkCheck chunks(dataset, facts);
  all_chunks_of(facts, box, [&](const Coordinates& origin) {
    bool is_edge = false;
    for (std::size_t axis = 0; axis < facts.dims.size(); ++axis)
      is_edge |= facts.chunk[axis] > facts.dims[axis] - origin[axis];
    const std::optional<ChunkLocation> chunk = locate_chunk(dataset, origin);
    pulse.step(saturating_product(element_count(facts.chunk), facts.element.bytes));
    try {
      if (chunk) chunks.check(*chunk, is_edge);
    } catch (const CorruptChunk& damage) {
      throw Unreadable(fmt::format("has a corrupt chunk at {}: {}. Restore the file.",
                                   format_shape(std::span(origin).first(facts.dims.size())),
                                   damage.what()));
    }
    return true;
  });
}

}  // namespace stoker
