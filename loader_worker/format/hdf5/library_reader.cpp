#include "loader_worker/format/hdf5/library_reader.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "common/plan/permutation.hpp"
#include "common/text.hpp"
#include "loader_worker/format/hdf5/driver.hpp"
#include "loader_worker/format/hdf5/lent_filters.hpp"
#include "loader_worker/format/hdf5/other_files.hpp"
#include "loader_worker/format/hdf5/record_type.hpp"

namespace stoker {
namespace {

constexpr std::size_t kMostOpenDatasets = 12;

Handle decode_type(std::span<const char> encoded) {
#if H5_VERSION_GE(2, 0, 0)
  return Handle(H5Tdecode2(encoded.data(), encoded.size()));
#else
  return Handle(H5Tdecode(encoded.data()));
#endif
}

const char* way_out_of_failed_read([[maybe_unused]] hid_t dataset) {
#if H5_VERSION_GE(1, 14, 5) && H5_VERSION_LE(1, 14, 6)
  if (H5Pget_filter_by_id2(Handle(H5Dget_create_plist(dataset)).get(), H5Z_FILTER_SCALEOFFSET,
                           nullptr, nullptr, nullptr, 0, nullptr, nullptr) >= 0) {
    return "This libhdf5 refuses scale-offset chunks that saved no bits. Build Stoker with another "
           "version than 1.14.5 or 1.14.6.";
  }
#endif
  return "The file is probably damaged; restore it.";
}

}  // namespace

const LibraryReader::OpenDataset& LibraryReader::open(const Source& source) {
  const auto known = std::ranges::find(open_, &source, &OpenDataset::source);
  if (known != open_.end()) return *known;

  const auto require_same = [&](std::uint32_t file, const std::optional<FileStamp>& stamp) {
    if (stamp != catalog_.files()[file].stamp) throw_file_changed(catalog_.path(file));
  };
  const std::string path = catalog_.path(source.named_file);
  const std::string name = catalog_.name_of(source);
  pulse_.set_place(path, 0);
  if (!file_ || file_->path() != path) {
    require_same(source.named_file, stamp_of(path));
    file_.emplace(path, pulse_, name);
  }
  Handle dataset = file_->open_dataset(name);
  require_same(source.data_file, file_holding(dataset.get()).stamp());

  if (open_.size() == kMostOpenDatasets) open_.pop_back();
  Handle space(H5Dget_space(dataset.get()));
  const std::span<const char> encoded = catalog_.memory_type_of(source);
  Handle type = encoded.empty() ? Handle(H5Dget_type(dataset.get())) : decode_type(encoded);
  open_.push_front({&source, std::move(dataset), std::move(space), std::move(type)});
  return open_.front();
}

std::span<const std::byte> LibraryReader::read(const Source& source, const Box& box) {
  const Layout& layout = catalog_.layout_of(source);
  const OpenDataset& opened = open(source);
  std::array<hsize_t, kMostAxes> origin{};
  std::array<hsize_t, kMostAxes> extent{};
  std::uint64_t size = H5Tget_size(opened.memory_type.get());
  for (std::uint32_t axis = 0; axis < layout.rank; ++axis) {
    origin[axis] = box.origin[axis];
    size *= extent[axis] = box.extent[axis];
  }
  const std::span<std::byte> bytes = buffer_.reserve(size);
  std::ranges::fill(bytes,
                    std::byte{0});  // where a dataset says never to fill, libhdf5 writes nothing

  if (source.other_files > 0 && std::ranges::count(unchecked_, &source) == 0)
    unchecked_.push_back(&source);
  pulse_.step(std::max(size, layout.piece_bytes()));
  // Of the selection's own rank, since libhdf5 is far slower between two ranks.
  const std::uint32_t first = layout.is_one_row ? 1 : 0;
  const Handle dense(
      H5Screate_simple(static_cast<int>(layout.rank - first), &extent[first], nullptr));
  if (layout.rank > first) {
    H5Sselect_hyperslab(opened.space.get(), H5S_SELECT_SET, &origin[first], nullptr, &extent[first],
                        nullptr);
  }
  const bool is_read = pulse_.during(Activity::kInLibrary, [&] {
    return H5Dread(opened.dataset.get(), opened.memory_type.get(), dense.get(), opened.space.get(),
                   H5P_DEFAULT, bytes.data()) >= 0;
  });
  const std::string cause = is_read ? "" : hdf5_failure();
  rethrow_driver_failure();
  if (take_short_lzf_chunk())
    refuse_short_chunks(opened.dataset.get(), catalog_.describe(source), pulse_);
  if (is_read) return layout.is_text ? hash_strings(opened, dense.get(), bytes) : bytes;
  check_other_files();
  throw DataError(fmt::format("{} can't be read at row {} ({}). {}", catalog_.describe(source),
                              format_count(box.origin[layout.axis]), cause,
                              way_out_of_failed_read(opened.dataset.get())));
}

std::span<const std::byte> LibraryReader::hash_strings(const OpenDataset& opened, hid_t space,
                                                       std::span<std::byte> strings) {
  const hid_t type = opened.memory_type.get();
  const std::size_t width = H5Tget_size(type);
  const bool is_variable = has_pointers(type);
  hashes_.clear();
  for (std::size_t at = 0; at < strings.size(); at += width) {
    const char* text = reinterpret_cast<const char*>(&strings[at]);
    if (is_variable) std::memcpy(static_cast<void*>(&text), &strings[at], sizeof text);
    const std::size_t length = text == nullptr ? 0
                               : is_variable   ? std::strlen(text)
                                               : strnlen(text, width);
    hashes_.push_back(hash_bytes(std::as_bytes(std::span(text, length))));
  }
#if H5_VERSION_GE(1, 12, 0)
  if (is_variable) H5Treclaim(type, space, H5P_DEFAULT, strings.data());
#else
  if (is_variable) H5Dvlen_reclaim(type, space, H5P_DEFAULT, strings.data());
#endif
  return std::as_bytes(std::span(hashes_));
}

void LibraryReader::check_other_files() {
  for (const Source* source : std::exchange(unchecked_, {})) {
    for (std::uint32_t other = 0; other < source->other_files; ++other) {
      const std::uint32_t file = source->first_other_file + other;
      pulse_.beat();
      if (stamp_of(catalog_.path(file)) != catalog_.files()[file].stamp)
        throw_file_changed(catalog_.path(file));
    }
  }
}

}  // namespace stoker
