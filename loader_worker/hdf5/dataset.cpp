#include "loader_worker/hdf5/dataset.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "common/arithmetic.hpp"
#include "loader_worker/hdf5/driver.hpp"
#include "loader_worker/hdf5/pipeline.hpp"

namespace stoker {
namespace {

// The index has 32 bits for a chunk's size, which filters may increase.
constexpr std::uint64_t kLargestIndexedChunkBytes = 2 * kGiB;

Shape dims_of(hid_t dataset) {
  const Handle space(H5Dget_space(dataset));
  std::array<hsize_t, kMostAxes> dims{};
  const int rank = H5Sget_simple_extent_dims(space.get(), dims.data(), nullptr);
  return {dims.begin(), dims.begin() + std::max(rank, 0)};
}

void examine_chunks(hid_t creation, DatasetFacts& facts, Layout& layout) {
  std::array<hsize_t, kMostAxes> chunk{};
  H5Pget_chunk(creation, kMostAxes, chunk.data());
  facts.chunk.assign(chunk.begin(), chunk.begin() + layout.rank);
  std::ranges::transform(facts.chunk, layout.chunk.begin(),
                         [](std::uint64_t extent) { return std::max<std::uint64_t>(extent, 1); });
  examine_filters(creation, facts, layout);
  unsigned options = 0;
  H5Pget_chunk_opts(creation, &options);
  layout.stores_edge_chunks_unfiltered = (options & H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS) != 0;
  if (layout.chunk_bytes() > kLargestIndexedChunkBytes)
    facts.why_library = "in chunks of over 2 GiB";
}

void examine_address(hid_t dataset, DatasetFacts& facts, const Layout& layout) {
  // Behind a user block, H5Dget_offset gives an address even for storage that doesn't exist.
  H5D_space_status_t status{};
  if (H5Dget_space_status(dataset, &status) < 0 || status != H5D_SPACE_STATUS_ALLOCATED) {
    facts.why_library = "never written";
    return;
  }
  facts.address = H5Dget_offset(dataset);
  const std::uint64_t bytes = saturating_product(element_count(facts.dims), layout.element.bytes());
  const std::uint64_t file_bytes = file_holding(dataset).stamp().bytes;
  if (facts.address > file_bytes || bytes > file_bytes - facts.address ||
      H5Dget_storage_size(dataset) != bytes) {
    facts.why_library = "not where its header says";
  }
}

}  // namespace

DatasetFacts examine_dataset(hid_t dataset) {
  DatasetFacts facts{dims_of(dataset), element_type_of(dataset)};
  Layout layout{.element = facts.type.format.value_or(ElementFormat{}),
                .rank = static_cast<std::uint32_t>(facts.dims.size())};
  std::ranges::copy(facts.dims, layout.dims.begin());
  layout.dims[layout.axis] = 0;
  layout.chunk = nominal_chunk(facts.dims, layout.element.bytes());

  const Handle creation(H5Dget_create_plist(dataset));
  const H5D_layout_t storage = H5Pget_layout(creation.get());
  if (storage == H5D_CHUNKED) {
    facts.storage = "chunked";
    layout.route = Route::kChunked;
    examine_chunks(creation.get(), facts, layout);
  } else if (storage == H5D_CONTIGUOUS && H5Pget_external_count(creation.get()) == 0) {
    facts.storage = "contiguous";
    layout.route = Route::kContiguous;
    if (!layout.element.is_converted_by_library) examine_address(dataset, facts, layout);
  } else {
    facts.why_library = facts.storage = storage == H5D_COMPACT   ? "compact"
                                        : storage == H5D_VIRTUAL ? "virtual"
                                                                 : "external";
  }
  if (layout.element.is_converted_by_library) facts.why_library = "of an unusual number format";
  if (!facts.why_library.empty()) layout.route = Route::kLibrary;
  if (facts.type.format && layout.rank > 0) facts.layout = layout;
  rethrow_driver_failure();
  return facts;
}

}  // namespace stoker
