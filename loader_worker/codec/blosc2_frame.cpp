#include "loader_worker/codec/blosc2_frame.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <string_view>
#include <utility>
#include <vector>

#include "common/arithmetic.hpp"
#include "common/os/aligned_buffer.hpp"
#include "loader_worker/codec/codecs.hpp"
#include "loader_worker/codec/frame_reader.hpp"

namespace stoker {
namespace {

// The first byte of a value in msgpack. Small counts are added to the first two.
enum Tag : std::uint8_t {
  kShortArray = 0x90,
  kShortText = 0xa0,
  kBinary32 = 0xc6,
  kUint16 = 0xcd,
  kUint64 = 0xcf,
  kInt32 = 0xd2,
  kInt64 = 0xd3,
  kMap16 = 0xde,
};

// Offsets that stand for a piece of one value.
constexpr std::uint64_t kOffsetOfZeros = 0x81ULL << 56;
constexpr std::uint64_t kOffsetOfNans = 0x82ULL << 56;

constexpr std::size_t kMostFrameAxes = 16;

void require_sound(bool is_sound) {
  if (!is_sound) throw CorruptChunk("its Blosc2 frame is damaged");
}

std::uint64_t sound_product(std::uint64_t first, std::uint64_t second) {
  std::uint64_t product = 0;
  require_sound(!__builtin_mul_overflow(first, second, &product));
  return product;
}

std::uint64_t take_tagged(FrameReader& reader, Tag tag, std::size_t bytes) {
  require_sound(reader.take_number(1) == tag);
  return reader.take_number(bytes);
}

std::string_view take_text(FrameReader& reader) {
  const std::uint64_t length = reader.take_number(1) - kShortText;
  require_sound(length < 32);
  return {reinterpret_cast<const char*>(reader.take(length).data()), length};
}

std::span<const std::byte> from_offset(std::span<const std::byte> bytes, std::uint64_t offset) {
  require_sound(offset <= bytes.size());
  return bytes.subspan(offset);
}

struct Blosc2Frame {
  std::uint64_t type_bytes = 0;
  std::uint64_t piece_bytes = 0;
  std::uint64_t piece_count = 0;
  std::span<const std::byte> pieces;
  std::span<const std::byte> offsets;
  std::span<const std::byte> array_layer;  // empty in a plain frame
};

std::span<const std::byte> find_array_layer(FrameReader& layers, std::span<const std::byte> frame) {
  take_tagged(layers, Tag{kShortArray + 3}, 0);
  take_tagged(layers, kUint16, 2);
  for (std::uint64_t left = take_tagged(layers, kMap16, 2); left > 0; --left) {
    const std::string_view name = take_text(layers);
    FrameReader layer(from_offset(frame, take_tagged(layers, kInt32, 4)));
    if (name != "b2nd" && name != "caterva") continue;  // its earlier name
    const std::span<const std::byte> content = layer.take(take_tagged(layer, kBinary32, 4));
    require_sound(!content.empty());
    return content;
  }
  return {};
}

Blosc2Frame parse_frame(std::span<const std::byte> stored) {
  using namespace std::string_view_literals;
  FrameReader header(stored);
  header.take(1);
  require_sound(take_text(header) == "b2frame\0"sv);
  FrameReader body(from_offset(stored, take_tagged(header, kInt32, 4)));
  require_sound(take_tagged(header, kUint64, 8) <= stored.size());
  take_text(header);  // flags, which each piece repeats

  Blosc2Frame frame;
  const std::uint64_t decoded_bytes = take_tagged(header, kInt64, 8);
  frame.pieces = body.take(take_tagged(header, kInt64, 8));
  frame.offsets = body.rest();
  frame.type_bytes = take_tagged(header, kInt32, 4);
  take_tagged(header, kInt32, 4);  // a block's size
  frame.piece_bytes = take_tagged(header, kInt32, 4);
  require_sound(frame.piece_bytes > 0 && decoded_bytes % frame.piece_bytes == 0);
  frame.piece_count = decoded_bytes / frame.piece_bytes;
  header.take(25);  // the writer's threads and filters
  frame.array_layer = find_array_layer(header, stored);
  return frame;
}

void decompress_exactly(std::span<const std::byte> stored, std::span<std::byte> target) {
  try {
    require_sound(decompress_blosc2(stored, target) == target.size());
  } catch (const OversizedChunk&) {
    require_sound(false);  // more room for the chunk wouldn't help
  }
}

std::vector<std::uint64_t> read_offsets(const Blosc2Frame& frame) {
  std::vector<std::uint64_t> offsets(frame.piece_count);
  decompress_exactly(frame.offsets, std::as_writable_bytes(std::span(offsets)));
  return offsets;
}

template <typename Float>
void fill_with_nans(std::span<std::byte> target) {
  constexpr Float kNan = std::numeric_limits<Float>::quiet_NaN();
  require_sound(target.size() % sizeof kNan == 0);
  for (std::size_t at = 0; at < target.size(); at += sizeof kNan)
    std::memcpy(&target[at], &kNan, sizeof kNan);
}

void decode_piece(const Blosc2Frame& frame, std::uint64_t offset, std::span<std::byte> target) {
  if (offset == kOffsetOfZeros) {
    std::ranges::fill(target, std::byte{0});
  } else if (offset == kOffsetOfNans && frame.type_bytes == sizeof(float)) {
    fill_with_nans<float>(target);
  } else if (offset == kOffsetOfNans && frame.type_bytes == sizeof(double)) {
    fill_with_nans<double>(target);
  } else {
    decompress_exactly(from_offset(frame.pieces, offset), target);
  }
}

// Lengths and places are in items, and strides in bytes.
struct ArrayAxis {
  std::uint64_t length = 0;
  std::uint64_t piece_length = 0;
  std::uint64_t block_length = 0;
  std::uint64_t stride = 0;
  std::uint64_t stride_in_block = 0;
  std::uint64_t piece_start = 0;
  std::uint64_t block_start = 0;  // within the piece

  std::uint64_t start() const { return piece_start + block_start; }

  // Of the block at hand, without its padding.
  std::uint64_t filled_length() const {
    const std::uint64_t end =
        std::min({start() + block_length, piece_start + piece_length, length});
    return end - std::min(start(), end);
  }
};

std::vector<ArrayAxis> parse_axes(std::span<const std::byte> array_layer) {
  FrameReader layer(array_layer);
  layer.take(1);
  require_sound(layer.take_number(1) == 0);  // the version
  std::vector<ArrayAxis> axes(layer.take_number(1));
  require_sound(!axes.empty() && axes.size() <= kMostFrameAxes);
  const auto take_lengths = [&](std::uint64_t ArrayAxis::* length, Tag tag, std::size_t bytes) {
    require_sound(layer.take_number(1) == kShortArray + axes.size());
    for (ArrayAxis& axis : axes) axis.*length = take_tagged(layer, tag, bytes);
  };
  take_lengths(&ArrayAxis::length, kInt64, 8);
  take_lengths(&ArrayAxis::piece_length, kInt32, 4);
  take_lengths(&ArrayAxis::block_length, kInt32, 4);
  for (const ArrayAxis& axis : axes) {
    require_sound(0 < axis.block_length && axis.block_length <= axis.piece_length &&
                  axis.piece_length <= axis.length);
  }
  return axes;
}

void set_strides(const Blosc2Frame& frame, std::span<ArrayAxis> axes) {
  std::uint64_t pieces = 1;
  std::uint64_t piece_items = 1;
  for (const ArrayAxis& axis : axes) {
    pieces = sound_product(pieces, divide_up(axis.length, axis.piece_length));
    piece_items = sound_product(piece_items, round_up(axis.piece_length, axis.block_length));
  }
  require_sound(pieces == frame.piece_count && frame.piece_bytes % piece_items == 0);
  std::uint64_t stride = frame.piece_bytes / piece_items;
  // Some writers note 1 for a type of more than 255 bytes.
  require_sound(stride == frame.type_bytes || (stride > 255 && frame.type_bytes == 1));
  std::uint64_t stride_in_block = stride;
  for (std::size_t index = axes.size(); index-- > 0;) {
    ArrayAxis& axis = axes[index];
    axis.stride = std::exchange(stride, stride * axis.length);
    axis.stride_in_block = std::exchange(stride_in_block, stride_in_block * axis.block_length);
  }
}

// To the next piece or block in C order, and from the last to the first.
void advance(std::span<ArrayAxis> axes, std::uint64_t ArrayAxis::* start,
             std::uint64_t ArrayAxis::* step, std::uint64_t ArrayAxis::* end) {
  for (std::size_t index = axes.size(); index-- > 0;) {
    ArrayAxis& axis = axes[index];
    axis.*start += axis.*step;
    if (axis.*start < axis.*end) return;
    axis.*start = 0;
  }
}

void place_block(std::span<const ArrayAxis> axes, const std::byte* block, std::byte* array) {
  const ArrayAxis& axis = axes.front();
  const std::uint64_t length = axis.filled_length();
  if (length == 0) return;
  array += axis.start() * axis.stride;
  if (axes.size() == 1) {
    std::memcpy(array, block, length * axis.stride);
    return;
  }
  for (std::uint64_t index = 0; index < length; ++index)
    place_block(axes.subspan(1), block + index * axis.stride_in_block, array + index * axis.stride);
}

void decode_array(const Blosc2Frame& frame, std::span<ArrayAxis> axes, std::span<std::byte> array) {
  static AlignedBuffer scratch;
  const std::span<std::byte> piece = scratch.reserve(frame.piece_bytes);
  const std::uint64_t block_bytes = axes[0].block_length * axes[0].stride_in_block;
  for (const std::uint64_t offset : read_offsets(frame)) {
    decode_piece(frame, offset, piece);
    for (std::uint64_t at = 0; at < piece.size(); at += block_bytes) {
      place_block(axes, &piece[at], array.data());
      advance(axes, &ArrayAxis::block_start, &ArrayAxis::block_length, &ArrayAxis::piece_length);
    }
    advance(axes, &ArrayAxis::piece_start, &ArrayAxis::piece_length, &ArrayAxis::length);
  }
}

}  // namespace

std::size_t undo_blosc2(std::span<const std::byte> stored, std::span<std::byte> room) {
  const Blosc2Frame frame = parse_frame(stored);
  if (!frame.array_layer.empty()) {
    std::vector<ArrayAxis> axes = parse_axes(frame.array_layer);
    set_strides(frame, axes);
    const std::span<std::byte> array = first_of(room, axes[0].length * axes[0].stride);
    const bool is_in_order = frame.piece_count == 1 && frame.piece_bytes == array.size() &&
                             axes[0].stride_in_block == axes[0].stride;
    if (!is_in_order) {
      decode_array(frame, axes, array);
      return array.size();
    }
  }
  require_sound(frame.piece_count == 1);
  decode_piece(frame, read_offsets(frame).front(), first_of(room, frame.piece_bytes));
  return frame.piece_bytes;
}

}  // namespace stoker
