#include "trainer/files/hdf5_file.hpp"

#include <fmt/format.h>
#include <hdf5.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "common/error.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/file_io.hpp"
#include "trainer/files/atomic_file.hpp"

namespace stoker::trainer {

// Owns an identifier of any kind.
class Id {
 public:
  explicit Id(hid_t id) : id_(id) {}
  Id(Id&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  ~Id() {
    if (id_ >= 0) H5Idec_ref(id_);
  }

  explicit operator bool() const { return id_ >= 0; }
  hid_t get() const { return id_; }

 private:
  hid_t id_;
};

namespace {

constexpr std::size_t kGrowthBytes = 1 << 20;

// Failures become our messages, so libhdf5 must not print its own.
Id file_access() {
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  Id access(H5Pcreate(H5P_FILE_ACCESS));
  // What every libhdf5 reads. From 2.0 on, that is no longer the default.
  H5Pset_libver_bounds(access.get(), H5F_LIBVER_EARLIEST, H5F_LIBVER_LATEST);
  return access;
}

// libhdf5 tells files in memory apart by name, and looks whether the name exists on disk.
std::string unused_name() {
  static std::atomic<std::uint64_t> count = 0;
  return fmt::format("/dev/null/{}", count++);
}

Id text_type(std::size_t bytes) {
  Id type(H5Tcopy(H5T_C_S1));
  const bool made =
      H5Tset_size(type.get(), bytes) >= 0 && H5Tset_cset(type.get(), H5T_CSET_UTF8) >= 0;
  return made ? std::move(type) : Id(H5I_INVALID_HID);
}

// Gives the array its place in the file, and writes nothing there.
haddr_t place_array(hid_t file, const ArrayOutline& array) {
  const std::vector<hsize_t> extents(array.shape.begin(), array.shape.end());
  const Id space(H5Screate_simple(static_cast<int>(extents.size()), extents.data(), nullptr));
  const Id linking(H5Pcreate(H5P_LINK_CREATE));
  const Id creation(H5Pcreate(H5P_DATASET_CREATE));
  const bool ready = H5Pset_char_encoding(linking.get(), H5T_CSET_UTF8) >= 0 &&
                     H5Pset_alloc_time(creation.get(), H5D_ALLOC_TIME_EARLY) >= 0 &&
                     H5Pset_fill_time(creation.get(), H5D_FILL_TIME_NEVER) >= 0 &&
                     H5Pset_obj_track_times(creation.get(), false) >= 0;
  const hid_t type = array.dtype == DType::kInt64     ? H5T_NATIVE_INT64
                     : array.dtype == DType::kFloat64 ? H5T_NATIVE_DOUBLE
                                                      : H5T_NATIVE_FLOAT;
  const Id made(H5Dcreate2(file, array.name.c_str(), type, space.get(), linking.get(),
                           creation.get(), H5P_DEFAULT));
  return ready ? H5Dget_offset(made.get()) : HADDR_UNDEF;
}

std::vector<std::uint64_t> place_arrays(const Descriptor& descriptor,
                                        std::span<const ArrayOutline> arrays) {
  // Not the driver for memory, which would allocate the arrays, nor the default one, which insists
  // on a file with a name.
  const Id access = file_access();
  const std::string path = fmt::format("/proc/self/fd/{}", descriptor.get());
  const Id file(H5Pset_fapl_stdio(access.get()) < 0
                    ? H5I_INVALID_HID
                    : H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access.get()));
  std::vector<std::uint64_t> offsets;
  for (const ArrayOutline& array : arrays) offsets.push_back(place_array(file.get(), array));
  if (std::ranges::count(offsets, HADDR_UNDEF) > 0 || H5Fflush(file.get(), H5F_SCOPE_LOCAL) < 0) {
    throw Error(
        "libhdf5 could not lay out the predictions. Free some memory, and check `ulimit -f`.");
  }
  return offsets;
}

}  // namespace

struct Hdf5File::State {
  State(hid_t id, std::string name) : file(id), origin(std::move(name)) {
    if (!file) {
      throw Error(fmt::format("{}: not a readable HDF5 file. Restore it from a copy.", origin));
    }
  }

  Id dataset(const std::string& path) const {
    return Id(H5Dopen2(file.get(), path.c_str(), H5P_DEFAULT));
  }

  void write(const std::string& path, const Shape& shape, hid_t type, const void* values) const {
    const std::vector<hsize_t> extents(shape.begin(), shape.end());
    const Id space(H5Screate_simple(static_cast<int>(extents.size()), extents.data(), nullptr));
    const Id linking(H5Pcreate(H5P_LINK_CREATE));
    const Id creation(H5Pcreate(H5P_DATASET_CREATE));
    // Without times, equal weights make equal files.
    const bool ready = H5Pset_create_intermediate_group(linking.get(), 1) >= 0 &&
                       H5Pset_obj_track_times(creation.get(), false) >= 0;
    const Id made(H5Dcreate2(file.get(), path.c_str(), type, space.get(), linking.get(),
                             creation.get(), H5P_DEFAULT));
    if (!ready || H5Dwrite(made.get(), type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values) < 0) {
      throw Error(
          fmt::format("{}: libhdf5 could not store \"{}\". Free some memory.", origin, path));
    }
  }

  void read(const std::string& path, std::size_t count, hid_t type, void* values) const {
    const Id opened = dataset(path);
    const Id space(H5Dget_space(opened.get()));
    if (H5Sget_simple_extent_npoints(space.get()) != static_cast<hssize_t>(count) ||
        H5Dread(opened.get(), type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values) < 0) {
      throw Error(fmt::format("{}: \"{}\" is missing or damaged. Restore the file from a copy.",
                              origin, path));
    }
  }

  Id file;
  std::string origin;
};

Hdf5File::Hdf5File(std::unique_ptr<State> state) : state_(std::move(state)) {}
Hdf5File::Hdf5File(Hdf5File&&) noexcept = default;
Hdf5File::~Hdf5File() = default;

Hdf5File Hdf5File::create(const std::string& origin) {
  const Id access = file_access();
  const hid_t id = H5Pset_fapl_core(access.get(), kGrowthBytes, false) < 0
                       ? H5I_INVALID_HID
                       : H5Fcreate(unused_name().c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access.get());
  return Hdf5File(std::make_unique<State>(id, origin));
}

Hdf5File Hdf5File::from_bytes(std::string_view bytes, const std::string& origin) {
  const Id access = file_access();
  // libhdf5 copies the image.
  const bool ready =
      H5Pset_fapl_core(access.get(), kGrowthBytes, false) >= 0 &&
      H5Pset_file_image(access.get(), const_cast<char*>(bytes.data()), bytes.size()) >= 0;
  const hid_t id =
      ready ? H5Fopen(unused_name().c_str(), H5F_ACC_RDONLY, access.get()) : H5I_INVALID_HID;
  return Hdf5File(std::make_unique<State>(id, origin));
}

Hdf5File Hdf5File::open(const std::filesystem::path& path) {
  // Not through libhdf5, whose file locks fail on some network file systems.
  return from_bytes(read_whole_file(path), path.string());
}

void Hdf5File::write(const std::string& path, const Shape& shape, std::span<const float> values) {
  require(element_count(shape) == values.size(), "an array has as many values as its shape");
  state_->write(path, shape, H5T_NATIVE_FLOAT, values.data());
}

void Hdf5File::write_integer(const std::string& path, std::int64_t value) {
  state_->write(path, {}, H5T_NATIVE_INT64, &value);
}

void Hdf5File::write_text(const std::string& path, const std::string& text) {
  state_->write(path, {}, text_type(text.size() + 1).get(), text.c_str());
}

void Hdf5File::add_group(const std::string& name) {
  const Id untimed(H5Pcreate(H5P_GROUP_CREATE));
  H5Pset_obj_track_times(untimed.get(), false);
  const Id group(
      H5Gcreate2(state_->file.get(), name.c_str(), H5P_DEFAULT, untimed.get(), H5P_DEFAULT));
  if (group.get() < 0) {
    throw Error(fmt::format("{}: libhdf5 could not add to it. Free some memory.", state_->origin));
  }
}

std::string Hdf5File::bytes() const {
  const hid_t file = state_->file.get();
  const ssize_t size =
      H5Fflush(file, H5F_SCOPE_LOCAL) < 0 ? -1 : H5Fget_file_image(file, nullptr, 0);
  std::string image(static_cast<std::size_t>(std::max<ssize_t>(size, 0)), '\0');
  if (size < 0 || H5Fget_file_image(file, image.data(), image.size()) != size) {
    throw Error(fmt::format("{}: libhdf5 could not finish it. Free some memory.", state_->origin));
  }
  return image;
}

std::optional<Shape> Hdf5File::shape(const std::string& path) const {
  const Id dataset = state_->dataset(path);
  const Id space(H5Dget_space(dataset.get()));
  std::vector<hsize_t> extents(H5S_MAX_RANK);
  const int rank = H5Sget_simple_extent_dims(space.get(), extents.data(), nullptr);
  if (rank < 0) return std::nullopt;
  return Shape(extents.begin(), extents.begin() + rank);
}

void Hdf5File::read(const std::string& path, std::span<float> values) const {
  state_->read(path, values.size(), H5T_NATIVE_FLOAT, values.data());
}

std::int64_t Hdf5File::read_integer(const std::string& path) const {
  std::int64_t value = 0;
  state_->read(path, 1, H5T_NATIVE_INT64, &value);
  return value;
}

std::string Hdf5File::read_text(const std::string& path) const {
  const Id stored(H5Dget_type(state_->dataset(path).get()));
  std::string text(H5Tget_size(stored.get()) + 1, '\0');
  state_->read(path, 1, text_type(text.size()).get(), text.data());
  text.resize(text.find('\0'));
  return text;
}

FileOutline outline_hdf5_file(std::span<const ArrayOutline> arrays) {
  // Sparse, so the arrays take no memory.
  const Descriptor file(memfd_create("stoker-outline", MFD_CLOEXEC));
  if (!file) throw_errno("cannot make a file in memory");
  FileOutline outline{.array_offsets = place_arrays(file, arrays)};
  outline.bytes = static_cast<std::uint64_t>(lseek(file.get(), 0, SEEK_END));

  std::vector<std::pair<std::uint64_t, std::uint64_t>> extents{{outline.bytes, 0}};
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    extents.emplace_back(outline.array_offsets[i],
                         element_count(arrays[i].shape) * dtype_size(arrays[i].dtype));
  }
  std::ranges::sort(extents);
  for (std::uint64_t end = 0; const auto& [offset, bytes] : extents) {
    require(offset >= end, "the arrays lie apart, within the file");
    std::string between(offset - end, '\0');
    errno = read_at(file.get(), end, std::as_writable_bytes(std::span(between)));
    if (errno != 0) throw_errno("cannot read a file in memory");
    outline.metadata.emplace_back(end, std::move(between));
    end = offset + bytes;
  }
  return outline;
}

}  // namespace stoker::trainer
