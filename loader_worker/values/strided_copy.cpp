#include "loader_worker/values/strided_copy.hpp"

#include <cstring>

namespace stoker {
namespace {

template <typename CopyItem>
void copy_plane(std::byte* target, const std::byte* source, const CopyAxis rows,
                const CopyAxis items, CopyItem copy_item) {
  // A tile puts a few bytes into each of many rows, a stride too long for the processor to follow.
  constexpr std::uint64_t kRowsAhead = 8;
  const std::uint64_t row_bytes = items.count * items.target_stride;
  const std::uint64_t prefetched = row_bytes <= 1024 ? row_bytes : 0;
  for (std::uint64_t row = 0; row < rows.count; ++row) {
    for (std::uint64_t line = 0; row + kRowsAhead < rows.count && line < prefetched; line += 64)
      __builtin_prefetch(target + kRowsAhead * rows.target_stride + line, 1);
#pragma GCC unroll 4
    for (std::uint64_t i = 0; i < items.count; ++i)
      copy_item(target + i * items.target_stride, source + i * items.source_stride);
    target += rows.target_stride;
    source += rows.source_stride;
  }
}

template <typename CopyItem>
void copy_items(std::byte* target, const std::byte* source, std::span<const CopyAxis> axes,
                CopyItem copy_item) {
  if (axes.size() == 1) return copy_plane(target, source, {1, 0, 0}, axes[0], copy_item);
  if (axes.size() == 2) return copy_plane(target, source, axes[0], axes[1], copy_item);
  const CopyAxis axis = axes.front();
  for (std::uint64_t i = 0; i < axis.count; ++i) {
    copy_items(target + i * axis.target_stride, source + i * axis.source_stride, axes.subspan(1),
               copy_item);
  }
}

template <std::size_t kBytes>
void copy_small_items(std::byte* target, const std::byte* source, std::span<const CopyAxis> axes) {
  copy_items(target, source, axes,
             [](std::byte* to, const std::byte* from) { std::memcpy(to, from, kBytes); });
}

// Runs of a few cache lines, as a box has. Each starts with a miss on both sides, so those of the
// next plane are asked for meanwhile.
void copy_short_runs(std::byte* target, const std::byte* source, std::span<const CopyAxis> axes,
                     std::uint64_t bytes) {
  constexpr std::uint64_t kUnit = 16;
  const CopyAxis& inner = axes.back();
  const CopyAxis ahead = axes.size() > 1 && inner.count <= 128
                             ? axes[axes.size() - 2]
                             : CopyAxis{1, 16 * inner.source_stride, 16 * inner.target_stride};
  copy_items(target, source, axes, [=](std::byte* to, const std::byte* from) {
    for (std::uint64_t at = 0; at < bytes + 63; at += 64) {
      __builtin_prefetch(from + ahead.source_stride + at);
      __builtin_prefetch(to + ahead.target_stride + at, 1);
    }
    for (std::uint64_t at = 0; at + kUnit < bytes; at += kUnit)
      std::memcpy(to + at, from + at, kUnit);
    std::memcpy(to + bytes - kUnit, from + bytes - kUnit, kUnit);
  });
}

}  // namespace

void strided_copy(std::byte* target, const std::byte* source, std::span<CopyAxis> axes,
                  std::uint64_t item_bytes, CopyHints hints) {
  std::size_t kept = 0;
  for (const CopyAxis& axis : axes) {
    if (axis.count == 0) return;
    if (axis.count > 1) axes[kept++] = axis;
  }
  // Inner axes that are dense on both sides make one larger item.
  while (kept > 0 && axes[kept - 1].source_stride == item_bytes &&
         axes[kept - 1].target_stride == item_bytes) {
    item_bytes *= axes[--kept].count;
  }
  if (kept == 0) return copy_bytes(target, source, item_bytes, hints);
  if (item_bytes > 16 && item_bytes <= 256)
    return copy_short_runs(target, source, axes.first(kept), item_bytes);
  const auto copy_item = [=](std::byte* to, const std::byte* from) {
    if (hints.streaming) return copy_bytes(to, from, item_bytes, {.streaming = true});
    std::memcpy(to, from, item_bytes);
  };
  switch (item_bytes) {
    case 1: return copy_small_items<1>(target, source, axes.first(kept));
    case 2: return copy_small_items<2>(target, source, axes.first(kept));
    case 4: return copy_small_items<4>(target, source, axes.first(kept));
    case 8: return copy_small_items<8>(target, source, axes.first(kept));
    case 16: return copy_small_items<16>(target, source, axes.first(kept));
    default: return copy_items(target, source, axes.first(kept), copy_item);
  }
}

}  // namespace stoker
