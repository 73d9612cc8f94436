#include "loader_worker/format/hdf5/other_files.hpp"

#include <fmt/format.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <set>

#include "common/plan/permutation.hpp"
#include "loader_worker/format/hdf5/array_facts.hpp"
#include "loader_worker/format/hdf5/driver.hpp"
#include "loader_worker/format/hdf5/virtual_mappings.hpp"

namespace stoker {
namespace {

class OtherFiles {
 public:
  OtherFiles(const std::string& subject, Pulse& pulse) : subject_(subject), pulse_(pulse) {}

  void visit(hid_t dataset, int depth) {
    const Hdf5Calls calls;
    const Handle creation(H5Dget_create_plist(dataset));
    const std::string own_path = file_holding(dataset).path();
    if (depth > 0) found.insert(own_path);
    if (H5Pget_layout(creation.get()) == H5D_VIRTUAL) {
      for_each_mapping(dataset, subject_, depth, pulse_,
                       [&](VirtualMapping& mapping) { add(mapping, depth); });
    } else {
      visit_external_storage(dataset, creation.get(), own_path);
    }
    calls.check(subject_);
  }

  Origins origins;
  std::set<std::string> found;

 private:
  void add(VirtualMapping& mapping, int depth) {
    // Noted only afterwards, so that one that leads back to itself gets too deep.
    if (!visited_.contains({mapping.file, mapping.path})) {
      found.insert(mapping.file);  // which may hold only a link to the source
      origins.key = derive_key({origins.key, mapping.source.key()});
      visit(mapping.source.id(), depth + 1);
      visited_.emplace(mapping.file, mapping.path);
    }
    const auto count = static_cast<std::uint64_t>(H5Sget_select_npoints(mapping.place.get()));
    if (count == 0) return;
    VirtualSource& source = origins.sources.emplace_back(VirtualSource{mapping.file, mapping.path});
    std::tie(source.source_origin, source.source_extent) = bounds_of(mapping.taken.get());
    source.source_origin.resize(mapping.source.array()->dims.size());
    source.source_extent.resize(source.source_origin.size());
    const auto [origin, extent] = bounds_of(mapping.place.get());
    if (depth > 0 || mapping.is_open_ended || count != element_count(extent) ||
        count != element_count(source.source_extent)) {
      return;
    }
    source.origin = origin;
    source.extent = extent;
  }

  void visit_external_storage(hid_t dataset, hid_t creation, const std::string& own_path) {
    std::uint64_t unplaced = H5Sget_simple_extent_npoints(Handle(H5Dget_space(dataset)).get()) *
                             H5Tget_size(Handle(H5Dget_type(dataset)).get());
    const char* setting = std::getenv("HDF5_EXTFILE_PREFIX");
    const bool is_prefixed = setting != nullptr && *setting != '\0' && *setting != '$';
    const std::filesystem::path directory = is_prefixed
                                                ? std::filesystem::path(setting)
                                                : std::filesystem::path(own_path).parent_path();
    for (int index = 0; index < H5Pget_external_count(creation) && unplaced > 0; ++index) {
      std::array<char, 4096> name{};
      off_t offset = 0;
      hsize_t room = 0;
      H5Pget_external(creation, index, name.size() - 1, name.data(), &offset, &room);
      const std::uint64_t bytes = std::min<std::uint64_t>(room, unplaced);
      unplaced -= bytes;
      const std::string path = directory / name.data();
      const auto stamp = stamp_of(path);
      if (!stamp || stamp->bytes < offset + bytes) {
        throw DataError(fmt::format("{} keeps its values in {}, which is {}. Restore that file.",
                                    subject_, path, stamp ? "too short" : "missing"));
      }
      found.insert(path);
    }
  }

  const std::string& subject_;
  Pulse& pulse_;
  std::set<std::pair<std::string, std::string>> visited_;
};

}  // namespace

Origins origins_of(hid_t dataset, const std::string& subject, Pulse& pulse) {
  OtherFiles files(subject, pulse);
  files.visit(dataset, 0);
  files.origins.files.assign(files.found.begin(), files.found.end());
  return std::move(files.origins);
}

}  // namespace stoker
