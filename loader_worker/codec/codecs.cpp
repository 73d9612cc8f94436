#include "loader_worker/codec/codecs.hpp"

#include <blosc.h>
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

}  // namespace stoker
