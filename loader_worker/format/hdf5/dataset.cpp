#include "loader_worker/format/hdf5/dataset.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "common/arithmetic.hpp"
#include "loader_worker/format/hdf5/driver.hpp"
#include "loader_worker/format/hdf5/packing.hpp"
#include "loader_worker/format/hdf5/pipeline.hpp"

namespace stoker {
namespace {

// The index has 32 bits for a chunk's size, which filters may increase.
constexpr std::uint64_t kLargestIndexedChunkBytes = 2 * kGiB;

Shape dims_of(hid_t space) {
  std::array<hsize_t, H5S_MAX_RANK> dims{};
  const int rank = H5Sget_simple_extent_dims(space, dims.data(), nullptr);
  return {dims.begin(), dims.begin() + std::max(rank, 0)};
}

void examine_axes(hid_t space, const FieldSpec& field, DatasetFacts& facts, Layout& layout) {
  Shape dims = facts.dims;
  if (layout.is_one_row) dims.insert(dims.begin(), 1);
  const auto rank = static_cast<std::int64_t>(dims.size());
  if (H5Sget_simple_extent_type(space) == H5S_NULL || rank == 0) {
    throw Unreadable("has no axes, so no rows. Choose a dataset with a row for each sample.");
  }
  if (field.axis < -rank || field.axis >= rank || (layout.is_one_row && field.axis != 0)) {
    throw Unreadable(layout.is_one_row
                         ? std::string(R"(is one sample, so it has no sample axis. Remove "axis".)")
                         : fmt::format(R"(has {} axes, so "axis" can't be {}. Count from 0.)", rank,
                                       field.axis));
  }
  layout.rank = rank;
  layout.axis = (field.axis + rank) % rank;
  std::ranges::copy(dims, layout.dims.begin());
  facts.rows = std::exchange(layout.dims[layout.axis], 0);
  layout.chunk = nominal_chunk(dims, layout.axis, layout.element.bytes);
}

void examine_chunks(hid_t creation, DatasetFacts& facts, Layout& layout) {
  std::array<hsize_t, H5S_MAX_RANK> chunk{};
  H5Pget_chunk(creation, H5S_MAX_RANK, chunk.data());
  facts.chunk.assign(chunk.begin(), chunk.begin() + std::ssize(facts.dims));
  layout.chunk[0] = 1;
  std::ranges::transform(facts.chunk, layout.chunk.begin() + (layout.is_one_row ? 1 : 0),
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
  const std::uint64_t bytes = saturating_product(element_count(facts.dims), layout.element.bytes);
  const std::uint64_t file_bytes = file_holding(dataset).stamp().bytes;
  if (facts.address > file_bytes || bytes > file_bytes - facts.address ||
      H5Dget_storage_size(dataset) != bytes) {
    facts.why_library = "not where its header says";
  }
}

void examine_storage(hid_t dataset, DatasetFacts& facts, Layout& layout) {
  const Handle creation(H5Dget_create_plist(dataset));
  const H5D_layout_t storage = H5Pget_layout(creation.get());
  const bool is_converted = !facts.elements.memory_type.empty();
  if (storage == H5D_CHUNKED) {
    facts.storage = "chunked";
    layout.route = Route::kChunked;
    examine_chunks(creation.get(), facts, layout);
  } else if (storage == H5D_CONTIGUOUS && H5Pget_external_count(creation.get()) == 0) {
    facts.storage = "contiguous";
    layout.route = Route::kContiguous;
    if (!is_converted && facts.refusal.empty()) examine_address(dataset, facts, layout);
  } else {
    facts.why_library = facts.storage = storage == H5D_COMPACT   ? "compact"
                                        : storage == H5D_VIRTUAL ? "virtual"
                                                                 : "external";
  }
  if (is_converted) facts.why_library = "of a type that needs converting";
  if (!facts.why_library.empty()) layout.route = Route::kLibrary;
}

}  // namespace

DatasetFacts examine_dataset(hid_t dataset, const FieldSpec& field, bool is_one_row) {
  const Handle space(H5Dget_space(dataset));
  DatasetFacts facts{dims_of(space.get())};
  Layout layout{.is_one_row = is_one_row};
  try {
    facts.elements = choose_elements(Handle(H5Dget_type(dataset)).get(), field);
    apply_packing(dataset, field, facts.elements);
    layout.element = facts.elements.format;
    layout.is_text = facts.elements.is_text;
    examine_axes(space.get(), field, facts, layout);
  } catch (const Unreadable& refusal) {
    facts.refusal = refusal.what();
  }
  examine_storage(dataset, facts, layout);
  if (facts.refusal.empty() && facts.missing_filter) {
    facts.refusal =
        fmt::format("needs {}, which libhdf5 lacks. Put its plug-in on HDF5_PLUGIN_PATH.",
                    *facts.missing_filter);
  }
  if (facts.refusal.empty()) facts.layout = layout;
  rethrow_driver_failure();
  return facts;
}

}  // namespace stoker
