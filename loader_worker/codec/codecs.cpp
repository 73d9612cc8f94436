#include "loader_worker/codec/codecs.hpp"

#include <blosc.h>
#include <bzlib.h>
#include <libdeflate.h>
#include <lz4.h>
#include <lzf.h>
#include <zstd.h>
#include <zstd_errors.h>

#include <algorithm>
#include <cerrno>
#include <limits>
#include <memory>
#include <new>
#include <utility>

#include "loader_worker/codec/corrupt_chunk.hpp"

#ifdef STOKER_HAS_BLOSC2
#include <blosc2.h>  // only after blosc.h, whose names it then leaves alone
#include <blosc2/filters-registry.h>
#endif

namespace stoker {
namespace {

// Some libraries count bytes in 32 bits, so they can't have written more.
template <typename Size>
Size clamped(std::size_t bytes) {
  return static_cast<Size>(std::min<std::size_t>(bytes, std::numeric_limits<Size>::max()));
}

template <typename Context, typename Free>
std::unique_ptr<Context, Free> own(Context* context, Free free) {
  if (context == nullptr) throw std::bad_alloc();
  return {context, free};
}

}  // namespace

std::size_t decompress_zlib(std::span<const std::byte> stored, std::span<std::byte> room) {
  static const auto inflater = own(libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  std::size_t bytes = 0;
  if (libdeflate_zlib_decompress(inflater.get(), stored.data(), stored.size(), room.data(),
                                 room.size(), &bytes) != LIBDEFLATE_SUCCESS) {
    throw CorruptChunk("it doesn't inflate");
  }
  return bytes;
}

std::size_t decompress_lzf(std::span<const std::byte> stored, std::span<std::byte> room) {
  // liblzf reads a first byte unasked.
  if (stored.empty()) throw CorruptChunk("its LZF data is missing");
  const unsigned bytes = lzf_decompress(stored.data(), clamped<unsigned>(stored.size()),
                                        room.data(), clamped<unsigned>(room.size()));
  if (bytes > 0) return bytes;
  if (errno == E2BIG) throw OversizedChunk();
  throw CorruptChunk("its LZF data is damaged");
}

std::size_t decompress_lz4_block(std::span<const std::byte> stored, std::span<std::byte> room) {
  const int bytes = LZ4_decompress_safe(reinterpret_cast<const char*>(stored.data()),
                                        reinterpret_cast<char*>(room.data()),
                                        clamped<int>(stored.size()), clamped<int>(room.size()));
  if (bytes < 0) throw CorruptChunk("its LZ4 data is damaged");
  return bytes;
}

std::size_t decompress_zstd(std::span<const std::byte> stored, std::span<std::byte> room) {
  static const auto context = own(ZSTD_createDCtx(), ZSTD_freeDCtx);
  const std::uint64_t declared = ZSTD_getFrameContentSize(stored.data(), stored.size());
  if (declared < ZSTD_CONTENTSIZE_ERROR && declared > room.size()) throw OversizedChunk(declared);
  const std::size_t bytes =
      ZSTD_decompressDCtx(context.get(), room.data(), room.size(), stored.data(), stored.size());
  if (ZSTD_isError(bytes) == 0) return bytes;
  if (ZSTD_getErrorCode(bytes) == ZSTD_error_dstSize_tooSmall) throw OversizedChunk();
  throw CorruptChunk("its zstd data is damaged");
}

std::size_t decompress_blosc(std::span<const std::byte> stored, std::span<std::byte> room) {
  // The library takes the buffer's length from its header, so that has to be checked first.
  std::size_t bytes = 0;
  if (blosc_cbuffer_validate(stored.data(), stored.size(), &bytes) != 0)
    throw CorruptChunk("its Blosc header is damaged");
  if (bytes > room.size()) throw OversizedChunk(bytes);
  if (std::cmp_not_equal(
          blosc_decompress_ctx(stored.data(), room.data(), bytes, /*numinternalthreads=*/1),
          bytes)) {
    throw CorruptChunk("its Blosc data is damaged");
  }
  return bytes;
}

std::size_t decompress_bzip2(std::span<const std::byte> stored, std::span<std::byte> room) {
  auto bytes = clamped<unsigned>(room.size());
  char* source = const_cast<char*>(reinterpret_cast<const char*>(stored.data()));
  switch (BZ2_bzBuffToBuffDecompress(reinterpret_cast<char*>(room.data()), &bytes, source,
                                     clamped<unsigned>(stored.size()), /*small=*/0,
                                     /*verbosity=*/0)) {
    case BZ_OK: return bytes;
    case BZ_OUTBUFF_FULL: throw OversizedChunk();
    case BZ_MEM_ERROR: throw std::bad_alloc();
    default: throw CorruptChunk("its bzip2 data is damaged");
  }
}

#ifdef STOKER_HAS_BLOSC2
namespace {

// For any other codec or filter, c-blosc2 would need the frame, or start Python to find a plug-in.
bool is_built_into_blosc2(std::span<const std::uint8_t> header) {
  const auto is_plain = [](std::uint8_t filter) {
    return filter < BLOSC_LAST_FILTER || filter == BLOSC_FILTER_BYTEDELTA_BUGGY ||
           filter == BLOSC_FILTER_BYTEDELTA || filter == BLOSC_FILTER_INT_TRUNC;
  };
  return header[BLOSC2_CHUNK_FLAGS] >> 5 <= BLOSC_ZSTD_FORMAT &&
         std::ranges::all_of(header.subspan(BLOSC2_CHUNK_FILTER_CODES, BLOSC2_MAX_FILTERS),
                             is_plain);
}

// Others say that the values were never set, or lie elsewhere.
bool has_sound_blosc2_flags(std::span<const std::uint8_t> header) {
  constexpr unsigned kIsExtended = BLOSC_DOSHUFFLE | BLOSC_DOBITSHUFFLE;
  constexpr unsigned kRunsOfOneValue = BLOSC2_SPECIAL_VALUE << 4;
  return (header[BLOSC2_CHUNK_FLAGS] & kIsExtended) == kIsExtended &&
         (header[BLOSC2_CHUNK_BLOSC2_FLAGS] &
          ~(BLOSC2_USEDICT | BLOSC2_BIGENDIAN | kRunsOfOneValue)) == 0;
}

}  // namespace

bool has_blosc2() {
  return true;
}

std::size_t decompress_blosc2(std::span<const std::byte> stored, std::span<std::byte> room) {
  const std::span header(reinterpret_cast<const std::uint8_t*>(stored.data()), stored.size());
  std::int32_t bytes = 0;
  std::int32_t stored_bytes = 0;
  if (header.size() < BLOSC_EXTENDED_HEADER_LENGTH || !has_sound_blosc2_flags(header) ||
      blosc2_cbuffer_sizes(stored.data(), &bytes, &stored_bytes, nullptr) < 0 || bytes <= 0 ||
      std::cmp_greater(stored_bytes, stored.size())) {
    throw CorruptChunk("its Blosc2 header is damaged");
  }
  if (!is_built_into_blosc2(header))
    throw CorruptChunk("it names a plug-in of Blosc2's, which Stoker can't use");
  if (std::cmp_greater(bytes, room.size())) throw OversizedChunk(bytes);

  const auto make_context = [] {
    blosc2_init();
    return own(blosc2_create_dctx(BLOSC2_DPARAMS_DEFAULTS), blosc2_free_ctx);
  };
  static auto context = make_context();
  const bool is_whole = blosc2_decompress_ctx(context.get(), stored.data(), stored_bytes,
                                              room.data(), bytes) == bytes;
  // A dictionary, or what a failure left, must not reach the next piece.
  if (!is_whole || (header[BLOSC2_CHUNK_BLOSC2_FLAGS] & BLOSC2_USEDICT) != 0)
    context = make_context();
  if (!is_whole) throw CorruptChunk("its Blosc2 data is damaged");
  return bytes;
}
#else
bool has_blosc2() {
  return false;
}

std::size_t decompress_blosc2(std::span<const std::byte> /*stored*/,
                              std::span<std::byte> /*room*/) {
  throw std::logic_error("a filter that parse_filter didn't make");
}
#endif

}  // namespace stoker
