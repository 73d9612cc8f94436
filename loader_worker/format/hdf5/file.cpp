#include "loader_worker/format/hdf5/file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <sstream>
#include <string_view>

#include "loader_worker/array/grid.hpp"
#include "loader_worker/format/hdf5/driver.hpp"
#include "loader_worker/format/hdf5/format.hpp"
#include "loader_worker/format/hdf5/hints.hpp"

namespace stoker {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kSignature = "\x89HDF\r\n\x1a\n";

// The signature follows a user block, whose size is 0 or a power of two from 512 on.
void require_hdf5(DataFile& file) {
  for (std::uint64_t offset = 0; offset < file.bytes();
       offset = std::max<std::uint64_t>(512, 2 * offset)) {
    if (file.read_up_to(offset, kSignature.size()) == kSignature) return;
  }
  if (file.bytes() == 0) {
    throw DataError(
        fmt::format("{}: the file is empty, so not HDF5. Write or copy it again.", file.path()));
  }
  constexpr std::array<std::pair<std::string_view, std::string_view>, 7> kLookalikes{{
      {"PK\x03\x04", "but a zip archive. Unpack it; the .npy files in an .npz can be read."},
      {"\x1f\x8b", "but gzipped. Unpack it with gunzip."},
      {"CDF", "but classic netCDF. Convert it with \"nccopy -k nc4\"."},
      {"MATLAB 5", "but an older MATLAB file. Save it with -v7.3."},
      {"\x0e\x03\x13\x01", "but HDF4. Convert it with h4toh5."},
      {"PAR1", "but Parquet. Save its columns with h5py."},
      {"version https://git-lfs", "but a Git LFS pointer. Run \"git lfs pull\"."},
  }};
  const std::string start = file.read_up_to(0, 32);
  for (const auto& [magic, advice] : kLookalikes) {
    if (start.starts_with(magic))
      throw DataError(fmt::format("{}: not an HDF5 file, {}", file.path(), advice));
  }
  throw DataError(fmt::format("{}: not an HDF5 file. Check the path, or save the data with h5py.",
                              file.path()));
}

void refuse_locked(const RawFile& file) {
  const char* setting = std::getenv("HDF5_USE_FILE_LOCKING");
  if (setting != nullptr && (setting == "FALSE"sv || setting == "0"sv)) return;
  if (!file.is_locked_by_writer()) return;
  throw DataError(fmt::format("{}: a program has the file open for writing. Close it there first.",
                              file.path()));
}

}  // namespace

Hdf5File::Hdf5File(DataFile file, Pulse& pulse, const std::string& wanted)
    : known_(file.known()), pulse_(&pulse) {
  refuse_locked(file.raw());
  require_hdf5(file);
  start_hdf5(pulse);
  const Hdf5Calls calls;
  handle_ = Handle(open_named_file(file));
  calls.check(path() + ": libhdf5 can't open",
              wanted.empty() ? "it" : fmt::format("it to read \"{}\"", wanted));
}

Handle Hdf5File::open_dataset(const std::string& name) const {
  const std::unique_ptr<Node> node = require_array(*this, name);
  return Handle(H5Dopen2(dynamic_cast<Hdf5Node&>(*node).id(), ".", H5P_DEFAULT));
}

std::unique_ptr<Node> Hdf5File::find(const std::string& path) const {
  pulse_->step();
  const Hdf5Calls forgiven;
  Handle object(H5Oopen(id(), path.empty() ? "/" : path.c_str(), H5P_DEFAULT));
  rethrow_driver_failure();
  if (object) {
    return std::make_unique<Hdf5Node>(std::move(object),
                                      fmt::format(R"({}: "{}")", known_.path, path), *pulse_);
  }
  refuse_unless_absent(path);
  return nullptr;
}

void Hdf5File::refuse_unless_absent(const std::string& path) const {
  const std::string first_cause = hdf5_failure();
  const Hdf5Calls calls;
  const std::string subject = known_.path + ": libhdf5 can't open";
  std::string reached;
  Handle object(H5Oopen(id(), "/", H5P_DEFAULT));
  std::istringstream names(path);
  for (std::string name; std::getline(names, name, '/');) {
    if (name.empty() || name == ".") continue;
    reached += reached.empty() ? name : "/" + name;
    const bool exists = H5Iget_type(object.get()) == H5I_GROUP &&
                        H5Lexists(object.get(), name.c_str(), H5P_DEFAULT) > 0;
    H5L_info_t link{};
    if (exists) H5Lget_info(object.get(), name.c_str(), &link, H5P_DEFAULT);
    calls.check(subject, fmt::format("\"{}\"", reached));
    if (!exists) return;
    object = Handle(H5Oopen(object.get(), name.c_str(), H5P_DEFAULT));
    if (!object && link.type != H5L_TYPE_HARD) {
      rethrow_driver_failure();
      throw DataError(
          fmt::format(R"({}: "{}" is a link that leads to no dataset ({}). Restore its target.)",
                      known_.path, reached, hdf5_failure()));
    }
    calls.check(subject, fmt::format("\"{}\"", reached));
  }
  throw DataError(
      fmt::format(R"({} "{}" ({}). {})", subject, path, first_cause, advice_on(first_cause)));
}

void Hdf5File::expect(std::span<const std::string> paths) const {
  expect_objects(id(), paths);
}

std::vector<std::string> Hdf5File::array_paths() const {
  struct Visit {
    Pulse* pulse;
    VisitHints hints;
    std::vector<std::string> names;
  } visit{pulse_, VisitHints(*this)};
  const auto on_link = [](hid_t root, const char* name, const H5L_info_t* link, void* context) {
    auto& state = *static_cast<Visit*>(context);
    state.pulse->step();
    state.hints.reach(name);
    const Handle object(H5Oopen(root, name, H5P_DEFAULT));
    // An object that won't open is kept, so that whoever asks for it hears why.
    if (object ? H5Iget_type(object.get()) == H5I_DATASET : link->type == H5L_TYPE_HARD)
      state.names.emplace_back(name);
    return 0;
  };
  const Hdf5Calls forgiven;
  expect_walks_in(id());
  const bool is_listed = noted(H5Lvisit(id(), H5_INDEX_NAME, H5_ITER_INC, on_link, &visit)) >= 0;
  const std::string cause = is_listed ? "" : hdf5_failure();
  rethrow_driver_failure();
  if (!is_listed)
    throw DataError(
        fmt::format("{}: libhdf5 can't list it ({}). {}", path(), cause, advice_on(cause)));
  return visit.names;
}

std::unique_ptr<File> Hdf5Format::open(DataFile file, const std::string& wanted) {
  open_linked_files_by(open_file_, expect_files_);
  return std::make_unique<Hdf5File>(std::move(file), pulse_, wanted);
}

void Hdf5Format::refuse_live_writer(const std::string& path) {
  refuse_locked(RawFile(path));
}

bool Hdf5Format::has_followed_links() const {
  return has_looked_beyond_named_files();
}

std::string Hdf5Format::version() const {
  return H5_PACKAGE_VERSION;
}

}  // namespace stoker
