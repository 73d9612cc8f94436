#include "loader_worker/format/hdf5/array_facts.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "loader_worker/format/hdf5/driver.hpp"
#include "loader_worker/format/hdf5/pipeline.hpp"
#include "loader_worker/format/hdf5/record_type.hpp"
#include "loader_worker/format/hdf5/types.hpp"

namespace stoker {
namespace {

void require_sound(bool is_sound, const char* trouble) {
  if (!is_sound) throw Unreadable(fmt::format("{}. It is damaged; restore it.", trouble));
}

void examine_space(hid_t dataset, ArrayFacts& facts) {
  const Handle space(H5Dget_space(dataset));
  facts.dims = dims_of(space.get());
  facts.has_no_values = H5Sget_simple_extent_type(space.get()) == H5S_NULL;
  std::array<hsize_t, H5S_MAX_RANK> limits{};
  H5Sget_simple_extent_dims(space.get(), nullptr, limits.data());
  require_sound(std::equal(facts.dims.begin(), facts.dims.end(), limits.begin(), std::less_equal()),
                "has a shape beyond its own limit");
}

void examine_chunks(hid_t creation, ArrayFacts& facts) {
  std::array<hsize_t, H5S_MAX_RANK> chunk{};
  const int rank = H5Pget_chunk(creation, H5S_MAX_RANK, chunk.data());
  facts.chunk.assign(chunk.begin(), chunk.begin() + std::ssize(facts.dims));
  require_sound(rank == std::ssize(facts.dims) && element_count(facts.chunk) > 0,
                "has chunks that don't suit its shape");
  facts.filters = filters_of(creation);
  facts.missing_filter = missing_filter_of(creation);
  unsigned options = 0;
  H5Pget_chunk_opts(creation, &options);
  facts.stores_edge_chunks_unfiltered = (options & H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS) != 0;
}

// Of compact or contiguous storage.
void examine_extent(hid_t dataset, ArrayFacts& facts) {
  // Behind a user block, H5Dget_offset gives an address even for storage that doesn't exist.
  const std::uint64_t stored_bytes = H5Dget_storage_size(dataset);
  if (stored_bytes == 0 && facts.storage == Storage::kContiguous) return;
  const std::uint64_t count = facts.has_no_values ? 0 : element_count(facts.dims);
  require_sound(facts.has_pointers ? count == 0 || stored_bytes % count == 0
                                   : stored_bytes == saturating_product(count, facts.element.bytes),
                "has another size than its shape and type need");
  if (facts.storage != Storage::kContiguous) return;
  facts.address = H5Dget_offset(dataset);
  const std::uint64_t file_bytes = file_holding(dataset).bytes();
  require_sound(*facts.address <= file_bytes && stored_bytes <= file_bytes - *facts.address,
                "lies beyond the end of its file");
}

void examine_fill_value(hid_t creation, hid_t type, ArrayFacts& facts) {
  H5D_fill_value_t defined{};
  H5D_fill_time_t time{};
  H5Pfill_value_defined(creation, &defined);
  H5Pget_fill_time(creation, &time);
  facts.has_fill_value = defined == H5D_FILL_VALUE_USER_DEFINED && time != H5D_FILL_TIME_NEVER;
  if (facts.has_fill_value && H5Tget_class(type) <= H5T_FLOAT && !facts.needs_converting)
    H5Pget_fill_value(creation, H5T_NATIVE_LDOUBLE, &facts.fill_value.emplace());
}

}  // namespace

Shape dims_of(hid_t space) {
  std::array<hsize_t, H5S_MAX_RANK> dims{};
  const int rank = H5Sget_simple_extent_dims(space, dims.data(), nullptr);
  return {dims.begin(), dims.begin() + std::max(rank, 0)};
}

std::pair<Shape, Shape> bounds_of(hid_t space) {
  std::array<hsize_t, H5S_MAX_RANK> first{};
  std::array<hsize_t, H5S_MAX_RANK> last{};
  H5Sget_select_bounds(space, first.data(), last.data());
  std::pair<Shape, Shape> bounds;
  for (int axis = 0; axis < H5Sget_simple_extent_ndims(space); ++axis) {
    bounds.first.push_back(first[axis]);
    bounds.second.push_back(last[axis] - first[axis] + 1);
  }
  return bounds;
}

std::string comment_of(hid_t object) {
  return name_from(
      [&](char* text, std::size_t size) { return H5Oget_comment(object, text, size); });
}

ArrayFacts facts_of(hid_t dataset) {
  const Handle type(H5Dget_type(dataset));
  ArrayFacts facts{.element = describe_type(type.get()),
                   .needs_converting = needs_converting(type.get()),
                   .has_pointers = has_pointers(type.get())};
  examine_space(dataset, facts);
  const Handle creation(H5Dget_create_plist(dataset));
  examine_fill_value(creation.get(), type.get(), facts);
  const H5D_layout_t layout = H5Pget_layout(creation.get());
  if (layout == H5D_CHUNKED) {
    facts.storage = Storage::kChunked;
    examine_chunks(creation.get(), facts);
  } else if (layout == H5D_VIRTUAL) {
    facts.storage = Storage::kVirtual;
  } else if (H5Pget_external_count(creation.get()) > 0) {
    facts.storage = Storage::kExternal;
  } else {
    facts.storage = layout == H5D_COMPACT ? Storage::kCompact : Storage::kContiguous;
    examine_extent(dataset, facts);
    facts.hides_unwritten_rows = comment_of(dataset).ends_with(kNotAllWritten);
  }
  return facts;
}

}  // namespace stoker
