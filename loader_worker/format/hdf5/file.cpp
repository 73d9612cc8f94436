#include "loader_worker/format/hdf5/file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "common/text.hpp"
#include "loader_worker/format/hdf5/driver.hpp"

namespace stoker {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kSignature = "\x89HDF\r\n\x1a\n";

std::string bytes_at(DataFile& file, std::uint64_t offset, std::uint64_t count) {
  std::string bytes(std::min(count, file.stamp().bytes - offset), '\0');
  file.read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

// The signature follows a user block, whose size is 0 or a power of two from 512 on.
void require_hdf5(DataFile& file) {
  for (std::uint64_t offset = 0; offset < file.stamp().bytes;
       offset = std::max<std::uint64_t>(512, 2 * offset)) {
    if (bytes_at(file, offset, kSignature.size()) == kSignature) return;
  }
  if (file.stamp().bytes == 0) {
    throw DataError(
        fmt::format("{}: the file is empty, so not HDF5. Write or copy it again.", file.path()));
  }
  constexpr std::array<std::pair<std::string_view, std::string_view>, 8> kLookalikes{{
      {"\x93NUMPY", "but a NumPy array. Save it with h5py."},
      {"PK\x03\x04", "but a zip archive. Unpack it, or save its arrays with h5py."},
      {"\x1f\x8b", "but gzipped. Unpack it with gunzip."},
      {"CDF", "but classic netCDF. Convert it with \"nccopy -k nc4\"."},
      {"MATLAB 5", "but an older MATLAB file. Save it with -v7.3."},
      {"\x0e\x03\x13\x01", "but HDF4. Convert it with h4toh5."},
      {"PAR1", "but Parquet. Save its columns with h5py."},
      {"version https://git-lfs", "but a Git LFS pointer. Run \"git lfs pull\"."},
  }};
  const std::string start = bytes_at(file, 0, 32);
  for (const auto& [magic, advice] : kLookalikes) {
    if (start.starts_with(magic))
      throw DataError(fmt::format("{}: not an HDF5 file, {}", file.path(), advice));
  }
  throw DataError(fmt::format("{}: not an HDF5 file. Check the path, or save the data with h5py.",
                              file.path()));
}

std::string advice_on(std::string_view cause) {
  if (cause.find("truncated") != std::string_view::npos) return "Copy it again.";
  if (cause.find("already open for write") != std::string_view::npos) {
    return "If its writer has died, run \"h5clear -s\" on it.";
  }
  if (cause.find("version") != std::string_view::npos) {
    return "It is damaged, or from a newer libhdf5 than this build's " H5_PACKAGE_VERSION
           "; if so, write it with libver=\"earliest\".";
  }
  return "It is probably damaged; restore it.";
}

}  // namespace

void refuse_live_writer(const DataFile& file) {
  const char* setting = std::getenv("HDF5_USE_FILE_LOCKING");
  if (setting != nullptr && (setting == "FALSE"sv || setting == "0"sv)) return;
  if (!file.is_locked_by_writer()) return;
  throw DataError(fmt::format("{}: a program has the file open for writing. Close it there first.",
                              file.path()));
}

Hdf5File::Hdf5File(std::string path, Pulse& pulse, const std::string& wanted)
    : path_(std::move(path)), pulse_(&pulse) {
  DataFile file(path_, pulse);
  refuse_live_writer(file);
  require_hdf5(file);
  start_hdf5(pulse);
  handle_ = Handle(open_named_file(path_));
  const std::string cause = handle_ ? "" : hdf5_failure();
  rethrow_driver_failure();
  if (handle_) return;
  throw DataError(fmt::format("{}: libhdf5 can't open it{} ({}). {}", path_,
                              wanted.empty() ? "" : fmt::format(" to read \"{}\"", wanted), cause,
                              advice_on(cause)));
}

Handle Hdf5File::open_dataset(const std::string& name) const {
  pulse_->step();
  Handle dataset(H5Dopen2(id(), name.c_str(), H5P_DEFAULT));
  const std::string cause = dataset ? "" : hdf5_failure();
  rethrow_driver_failure();
  if (!dataset) throw_no_dataset(name, cause);
  return dataset;
}

void Hdf5File::throw_no_dataset(const std::string& name, const std::string& cause) const {
  const std::string bare = name.substr(std::min(name.find_first_not_of('/'), name.size()));
  if (const Handle group(H5Gopen2(id(), name.c_str(), H5P_DEFAULT)); group) {
    // SciPy's and AnnData's way, and MATLAB's.
    if (H5Lexists(group.get(), "indptr", H5P_DEFAULT) > 0 ||
        H5Lexists(group.get(), "jc", H5P_DEFAULT) > 0) {
      throw DataError(
          fmt::format(R"({}: "{}" is a sparse matrix. Store it dense; with gzip it stays small.)",
                      path_, name));
    }
    std::vector<std::string> inside = dataset_names();
    std::erase_if(inside, [&](const std::string& other) {
      return !bare.empty() && !other.starts_with(bare + "/");
    });
    throw DataError(
        fmt::format(R"({}: "{}" is a group, not a dataset. Name one of its datasets: {}.)", path_,
                    name, format_names(inside)));
  }
  if (H5L_info_t link{}; H5Lget_info(id(), name.c_str(), &link, H5P_DEFAULT) >= 0) {
    if (link.type == H5L_TYPE_HARD) {
      throw DataError(fmt::format(R"({}: libhdf5 can't open "{}" ({}). {})", path_, name, cause,
                                  advice_on(cause)));
    }
    throw DataError(
        fmt::format(R"({}: "{}" is a link that leads to no dataset ({}). Restore its target.)",
                    path_, name, cause));
  }
  const std::vector<std::string> names = dataset_names();
  const auto nearest = nearest_name(bare, names);
  throw DataError(fmt::format(R"({}: there is no dataset "{}". {})", path_, name,
                              nearest ? fmt::format(R"(Did you mean "{}"?)", *nearest)
                                      : fmt::format("Choose among {}.", format_names(names))));
}

std::vector<std::string> Hdf5File::dataset_names() const {
  struct Visit {
    Pulse* pulse;
    std::vector<std::string> names;
  } visit{pulse_};
  const auto on_link = [](hid_t root, const char* name, const H5L_info_t* link, void* context) {
    auto& state = *static_cast<Visit*>(context);
    state.pulse->step();
    const Handle object(H5Oopen(root, name, H5P_DEFAULT));
    // An object that won't open is kept, so that whoever asks for it hears why.
    if (object ? H5Iget_type(object.get()) == H5I_DATASET : link->type == H5L_TYPE_HARD)
      state.names.emplace_back(name);
    return 0;
  };
  const bool is_listed = H5Lvisit(id(), H5_INDEX_NAME, H5_ITER_INC, on_link, &visit) >= 0;
  const std::string cause = is_listed ? "" : hdf5_failure();
  rethrow_driver_failure();
  if (!is_listed)
    throw DataError(
        fmt::format("{}: libhdf5 can't list it ({}). {}", path_, cause, advice_on(cause)));
  return visit.names;
}

}  // namespace stoker
