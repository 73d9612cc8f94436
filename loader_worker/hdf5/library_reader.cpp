#include "loader_worker/hdf5/library_reader.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "common/text.hpp"
#include "loader_worker/hdf5/driver.hpp"
#include "loader_worker/hdf5/element_type.hpp"
#include "loader_worker/hdf5/file.hpp"

namespace stoker {
namespace {

constexpr std::size_t kMostOpenDatasets = 12;

}  // namespace

const LibraryReader::OpenDataset& LibraryReader::open(const Source& source) {
  const auto known = std::ranges::find(open_, &source, &OpenDataset::source);
  if (known != open_.end()) return *known;

  const auto require_same = [&](std::uint32_t file, const std::optional<FileStamp>& stamp) {
    if (stamp != catalog_.files()[file].stamp) throw_file_changed(catalog_.path(file));
  };
  const std::string path = catalog_.path(source.named_file);
  pulse_.set_place(path, 0);
  require_same(source.named_file, stamp_of(path));
  Handle dataset = Hdf5File(path, pulse_).open_dataset(catalog_.name_of(source));
  require_same(source.data_file, file_holding(dataset.get()).stamp());

  if (open_.size() == kMostOpenDatasets) open_.pop_back();
  Handle space(H5Dget_space(dataset.get()));
  Handle type = memory_type(dataset.get(), catalog_.layout_of(source).element);
  open_.push_front({&source, std::move(dataset), std::move(space), std::move(type)});
  return open_.front();
}

std::span<const std::byte> LibraryReader::read(const Source& source, const Box& box) {
  const Layout& layout = catalog_.layout_of(source);
  const OpenDataset& opened = open(source);
  std::array<hsize_t, kMostAxes> origin{};
  std::array<hsize_t, kMostAxes> extent{};
  std::uint64_t size = layout.element.bytes();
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
  const Handle dense(H5Screate_simple(static_cast<int>(layout.rank), extent.data(), nullptr));
  H5Sselect_hyperslab(opened.space.get(), H5S_SELECT_SET, origin.data(), nullptr, extent.data(),
                      nullptr);
  const bool is_read = H5Dread(opened.dataset.get(), opened.memory_type.get(), dense.get(),
                               opened.space.get(), H5P_DEFAULT, bytes.data()) >= 0;
  const std::string cause = is_read ? "" : hdf5_failure();
  rethrow_driver_failure();
  if (is_read) return bytes;
  check_other_files();
  throw DataError(
      fmt::format("{} can't be read at row {} ({}). The file is probably damaged; restore it.",
                  catalog_.describe(source), format_count(box.origin[layout.axis]), cause));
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
