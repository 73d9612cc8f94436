#include "loader_worker/read/box_reader.hpp"

#include <algorithm>

namespace stoker {
namespace {

constexpr std::size_t kMostTouches = 8192;
constexpr std::size_t kMostBoxRequests = 4096;
// Another read costs less than so many bytes that nobody wants.
constexpr std::uint64_t kLargestUselessBytes = 4 * kSmallestReadBytes;

// The bytes from a box's first element to its last: within the array if that is contiguous, else
// within the decoded chunk.
Extent bytes_of_box(const Layout& layout, const Box& box, const Coordinates& strides) {
  std::uint64_t first = 0;
  std::uint64_t count = 1;
  for (std::uint32_t axis = 0; axis < layout.rank; ++axis) {
    first += (layout.route == Route::kContiguous ? box.origin[axis]
                                                 : box.origin[axis] % layout.chunk[axis]) *
             strides[axis];
    count += (box.extent[axis] - 1) * strides[axis];
  }
  return {0, first * layout.element.bytes, count * layout.element.bytes};
}

}  // namespace

void BoxReader::begin() {
  wants_.clear();
  numbers_.clear();
  touches_.clear();
  requests_.clear();
  extents_.clear();
}

void BoxReader::add(const Source& source, const Box& box, const BoxTarget& target, Share share,
                    std::uint64_t earlier_turns) {
  const Layout& layout = catalog_.layout_of(source);
  if (std::count(box.extent.begin(), box.extent.begin() + layout.rank, 0) > 0) return;
  if (touches_.size() >= kMostTouches) finish();
  const std::size_t touches = touches_.size();
  add_touches(source, box, share, earlier_turns);
  if (touches_.size() == touches) return;
  wants_.push_back({&source, target.dtype, target.corner, target.value_stride, numbers_.size(),
                    target.streaming});
  for (std::uint32_t axis = 0; axis < layout.rank; ++axis)
    numbers_.insert(numbers_.end(), {box.origin[axis], box.extent[axis], target.strides[axis]});
}

void BoxReader::add_touches(const Source& source, const Box& box, Share share,
                            std::uint64_t earlier_turns) {
  const Layout& layout = catalog_.layout_of(source);
  const std::uint64_t chunks_in_turn =
      share.parts == 1 ? 1 : divide_up(kTurnBytes, layout.chunk_bytes());
  Coordinates place;  // among the chunks
  for (std::uint32_t axis = 0; axis < layout.rank; ++axis)
    place[axis] = box.origin[axis] / layout.chunk[axis];
  for (std::uint32_t axis = layout.rank; axis > 0;) {
    std::uint64_t chunk = place[layout.axis];
    for (std::uint32_t along = 0; along < layout.rank; ++along) {
      if (along != layout.axis)
        chunk = chunk * divide_up(layout.dims[along], layout.chunk[along]) + place[along];
    }
    if ((earlier_turns + chunk / chunks_in_turn) % share.parts == share.part)
      touches_.push_back({&source, chunk, wants_.size()});
    for (axis = layout.rank; axis > 0; --axis) {
      if (++place[axis - 1] * layout.chunk[axis - 1] < box.origin[axis - 1] + box.extent[axis - 1])
        break;
      place[axis - 1] = box.origin[axis - 1] / layout.chunk[axis - 1];
    }
  }
}

void BoxReader::finish() {
  std::ranges::sort(touches_);
  for (auto first = touches_.begin(); first != touches_.end();) {
    const auto end = std::find_if(first, touches_.end(), [&](const Touch& touch) {
      return touch.source != first->source || touch.chunk != first->chunk;
    });
    request_chunk({std::exchange(first, end), end});
    if (requests_.size() >= kMostBoxRequests) fetch_requests();
  }
  fetch_requests();
  begin();
}

Box BoxReader::box_of(const Touch& touch, const Request& request) const {
  const Layout& layout = catalog_.layout_of(*touch.source);
  const std::uint64_t tiles = layout.tile_count();
  Box box = layout.chunk_box(touch.source->stored_rows, touch.chunk / tiles, touch.chunk % tiles);
  const std::uint64_t* wanted = &numbers_[wants_[touch.want].first_number];
  for (std::uint32_t axis = 0; axis < layout.rank; ++axis, wanted += 3) {
    const std::uint64_t end = std::min(box.origin[axis] + box.extent[axis], wanted[0] + wanted[1]);
    box.origin[axis] = std::max(box.origin[axis], wanted[0]);
    box.extent[axis] = end - box.origin[axis];
  }
  if (request.slab != Request::kWhole) {
    box.origin[request.slab_axis] = request.slab;
    box.extent[request.slab_axis] = 1;
  }
  return box;
}

Box BoxReader::bounds_of(const Request& request) const {
  const std::uint32_t rank = catalog_.layout_of(*request.touches.front().source).rank;
  Box bounds = box_of(request.touches.front(), request);
  for (const Touch& touch : request.touches.subspan(1)) {
    const Box box = box_of(touch, request);
    for (std::uint32_t axis = 0; axis < rank; ++axis) {
      const std::uint64_t end =
          std::max(bounds.origin[axis] + bounds.extent[axis], box.origin[axis] + box.extent[axis]);
      bounds.origin[axis] = std::min(bounds.origin[axis], box.origin[axis]);
      bounds.extent[axis] = end - bounds.origin[axis];
    }
  }
  return bounds;
}

void BoxReader::request_chunk(std::span<const Touch> touches) {
  const Source& source = *touches.front().source;
  const Layout& layout = catalog_.layout_of(source);
  if (layout.picked > 0 &&
      picks_within(catalog_.picks_of(source), layout, bounds_of({touches})).empty())
    return;
  const ChunkEntry entry = chunks_.entry(source, touches.front().chunk);
  if (layout.route != Route::kContiguous && entry.bytes == 0) {
    const Box bounds = bounds_of({touches});
    deliver({touches}, bounds, chunks_.arrays.read(source, bounds),
            strides_of(bounds.extent, layout.rank));
  } else if (layout.is_decoded_whole) {
    requests_.push_back({touches});
    extents_.push_back({source.data_file, entry.address, entry.bytes});
  } else {
    for (const Touch& touch : touches)
      request_stored(touch, layout.route == Route::kContiguous ? source.start : entry.address);
  }
}

void BoxReader::request_stored(const Touch& touch, std::uint64_t address) {
  const Layout& layout = catalog_.layout_of(*touch.source);
  const Coordinates strides = stored_strides(layout, *touch.source);
  Request request{{&touch, 1}};
  const Box box = box_of(touch, request);
  const auto add_request = [&](const Extent& bytes) {
    requests_.push_back(request);
    extents_.push_back({touch.source->data_file, address + bytes.offset, bytes.bytes});
  };
  std::uint32_t& axis = request.slab_axis;
  while (axis + 1 < layout.rank && box.extent[axis] == 1) ++axis;
  const Extent whole = bytes_of_box(layout, box, strides);
  const std::uint64_t stride = strides[axis] * layout.element.bytes;
  const std::uint64_t slab_bytes = whole.bytes - (box.extent[axis] - 1) * stride;
  if (stride <= slab_bytes + kLargestUselessBytes) return add_request(whole);
  for (std::uint64_t slab = 0; slab < box.extent[axis]; ++slab) {
    request.slab = box.origin[axis] + slab;
    add_request({0, whole.offset + slab * stride, slab_bytes});
  }
}

void BoxReader::fetch_requests() {
  chunks_.fetcher->fetch(extents_, [&](std::size_t index, std::span<const std::byte> stored) {
    const Request& request = requests_[index];
    const Touch& touch = request.touches.front();
    const Layout& layout = catalog_.layout_of(*touch.source);
    const Box bounds = bounds_of(request);
    const Coordinates strides = stored_strides(layout, *touch.source);
    if (layout.is_decoded_whole) {
      const Extent wanted = bytes_of_box(layout, bounds, strides);
      stored =
          chunks_.decode(*touch.source, touch.chunk, stored).subspan(wanted.offset, wanted.bytes);
    } else {
      chunks_.pulse.step(stored.size());
    }
    deliver(request, bounds, stored, strides);
  });
  requests_.clear();
  extents_.clear();
}

void BoxReader::deliver(const Request& request, const Box& bounds,
                        std::span<const std::byte> elements, const Coordinates& strides) {
  const Source& source = *request.touches.front().source;
  const Layout& layout = catalog_.layout_of(source);
  const DType dtype = wants_[request.touches.front().want].dtype;
  const std::uint64_t value_bytes = dtype_size(dtype);
  const std::uint64_t item_bytes = layout.element.values * value_bytes;
  const std::byte* items = chunks_.values_of(source, bounds.origin[layout.axis], dtype, elements);
  std::array<CopyAxis, kMostAxes + 1> axes;
  for (const Touch& touch : request.touches) {
    const Want& want = wants_[touch.want];
    const Box box = request.touches.size() == 1 ? bounds : box_of(touch, request);
    const std::uint64_t* wanted = &numbers_[want.first_number];
    const std::byte* from = items;
    std::byte* to = want.corner;
    for (std::uint32_t axis = 0; axis < layout.rank; ++axis, wanted += 3) {
      axes[axis] = {box.extent[axis], strides[axis] * item_bytes, wanted[2]};
      from += (box.origin[axis] - bounds.origin[axis]) * axes[axis].source_stride;
      if (layout.picked == 0 || axis != layout.picked_axis)
        to += (box.origin[axis] - wanted[0]) * wanted[2];
    }
    axes[layout.rank] = {layout.element.values, value_bytes, want.value_stride};
    const auto used = std::span(axes).first(layout.rank + 1);
    if (layout.picked == 0) {
      strided_copy(to, from, used, value_bytes, {want.streaming});
    } else {
      copy_picks(to, from, used, value_bytes, catalog_.picks_of(source), layout, box);
    }
  }
}

}  // namespace stoker
