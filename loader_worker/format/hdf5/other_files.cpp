#include "loader_worker/format/hdf5/other_files.hpp"

#include <fmt/core.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <set>
#include <sstream>

#include "common/plan/permutation.hpp"
#include "common/text.hpp"
#include "loader_worker/array/grid.hpp"
#include "loader_worker/format/hdf5/array_facts.hpp"
#include "loader_worker/format/hdf5/driver.hpp"
#include "loader_worker/format/hdf5/file.hpp"

namespace stoker {
namespace {

namespace fs = std::filesystem;

constexpr int kDeepestNesting = 8;

// In a virtual dataset's names "%%" is a percent sign, and "%b" counts sources from 0.
std::string expand_name(const std::string& pattern, std::uint64_t number) {
  std::string name;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    const bool is_escaped = pattern[i] == '%' && i + 1 < pattern.size();
    if (is_escaped) ++i;
    name += is_escaped && pattern[i] == 'b' ? std::to_string(number) : pattern.substr(i, 1);
  }
  return name;
}

bool is_series(const std::string& pattern) {
  return expand_name(pattern, 0) != expand_name(pattern, 1);
}

// Looks where libhdf5 will.
std::optional<std::string> find_virtual_source(fs::path name, const fs::path& referrer) {
  if (name == ".") return referrer;
  if (name.is_absolute() && stamp_of(name)) return name;
  if (name.is_absolute()) name = name.filename();
  const char* setting = std::getenv("HDF5_VDS_PREFIX");
  std::istringstream prefixes(setting == nullptr ? "" : setting);
  std::vector<fs::path> directories;
  for (std::string prefix; std::getline(prefixes, prefix, ':');) {
    directories.emplace_back(prefix.starts_with("${ORIGIN}")
                                 ? referrer.parent_path().string() + prefix.substr(9)
                                 : prefix);
  }
  directories.push_back(referrer.parent_path());
  directories.push_back(fs::current_path());
  std::error_code unknown;
  directories.push_back(fs::canonical(referrer, unknown).parent_path());
  for (const fs::path& directory : directories) {
    if (stamp_of(directory / name)) return directory / name;
  }
  return std::nullopt;
}

struct SelectedBox {
  Shape origin, extent;  // of all that is selected
  std::uint64_t count = 0;

  bool is_full() const { return count == element_count(extent); }
};

// Nothing for a selection without an end.
std::optional<SelectedBox> box_of(hid_t space) {
  std::array<hsize_t, H5S_MAX_RANK> first{};
  std::array<hsize_t, H5S_MAX_RANK> last{};
  if (H5Sget_select_type(space) == H5S_SEL_HYPERSLABS && H5Sis_regular_hyperslab(space) > 0) {
    H5Sget_regular_hyperslab(space, nullptr, nullptr, first.data(), last.data());
    if (std::ranges::count(first, H5S_UNLIMITED) + std::ranges::count(last, H5S_UNLIMITED) > 0)
      return std::nullopt;
  }
  SelectedBox box{.count = static_cast<std::uint64_t>(H5Sget_select_npoints(space))};
  const int rank = box.count == 0 ? 0 : H5Sget_simple_extent_ndims(space);
  if (rank > 0) H5Sget_select_bounds(space, first.data(), last.data());
  for (int axis = 0; axis < rank; ++axis) {
    box.origin.push_back(first[axis]);
    box.extent.push_back(last[axis] - first[axis] + 1);
  }
  return box;
}

bool lies_within(const SelectedBox& box, const Shape& dims) {
  if (box.origin.size() != dims.size()) return false;
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    if (box.origin[axis] > dims[axis] || box.extent[axis] > dims[axis] - box.origin[axis])
      return false;
  }
  return true;
}

class OtherFiles {
 public:
  OtherFiles(const std::string& subject, Pulse& pulse) : subject_(subject), pulse_(pulse) {}

  void visit(hid_t dataset, int depth) {
    if (depth > kDeepestNesting) {
      throw DataError(fmt::format(
          "{} is a virtual dataset that leads back to itself. Write it again.", subject_));
    }
    const Hdf5Calls calls;
    const Handle creation(H5Dget_create_plist(dataset));
    const std::string own_path = file_holding(dataset).path();
    if (depth > 0) found.insert(own_path);
    if (H5Pget_layout(creation.get()) == H5D_VIRTUAL) {
      visit_virtual_sources(dataset, creation.get(), own_path, depth);
    } else {
      visit_external_storage(dataset, creation.get(), own_path);
    }
    calls.check(subject_);
  }

  Origins origins;
  std::set<std::string> found;

 private:
  void visit_virtual_sources(hid_t dataset, hid_t creation, const std::string& own_path,
                             int depth) {
    const Shape dims = dims_of(Handle(H5Dget_space(dataset)).get());
    std::uint64_t unmapped = element_count(dims);
    std::size_t count = 0;
    H5Pget_virtual_count(creation, &count);
    for (std::size_t index = 0; index < count; ++index) {
      const std::string file = name_from([&](char* text, std::size_t size) {
        return H5Pget_virtual_filename(creation, index, text, size);
      });
      const std::string name = name_from([&](char* text, std::size_t size) {
        return H5Pget_virtual_dsetname(creation, index, text, size);
      });
      if (is_series(file) || is_series(name)) {
        visit_series(file, name, own_path, depth);
        unmapped = 0;
        continue;
      }
      const auto path = find_virtual_source(expand_name(file, 0), own_path);
      if (!path) {
        throw DataError(
            fmt::format("{} is a virtual dataset whose source {} is missing. Put it beside {}.",
                        subject_, expand_name(file, 0), fs::path(own_path).filename().string()));
      }
      VirtualSource source{*path, expand_name(name, 0)};
      const Shape source_dims = visit_source(source, depth);
      const auto box = box_of(Handle(H5Pget_virtual_vspace(creation, index)).get());
      unmapped -= box ? std::min(unmapped, box->count) : unmapped;
      if (box && box->count == 0) continue;
      if (box) {
        const SelectedBox taken = taken_from(creation, index, source, source_dims, box->count);
        if (depth == 0 && box->is_full() && taken.is_full() && lies_within(*box, dims))
          source = {source.file, source.path, taken.origin, taken.extent, box->origin, box->extent};
      }
      origins.sources.push_back(std::move(source));
    }
    H5D_fill_value_t fill{};
    H5Pfill_value_defined(creation, &fill);
    origins.has_holes |= unmapped > 0 && fill != H5D_FILL_VALUE_USER_DEFINED;
  }

  SelectedBox taken_from(hid_t creation, std::size_t index, const VirtualSource& source,
                         const Shape& dims, std::uint64_t count) const {
    const Handle space(H5Pget_virtual_srcspace(creation, index));
    const auto box = H5Sget_select_type(space.get()) == H5S_SEL_ALL
                         ? SelectedBox{Shape(dims.size()), dims, element_count(dims)}
                         : box_of(space.get());
    if (box && box->count == count && lies_within(*box, dims)) return *box;
    throw DataError(fmt::format(
        R"({} is a virtual dataset whose source "{}" in {} is {}, too small or not of the shape that it maps. Write the virtual dataset again.)",
        subject_, source.path, source.file, format_shape(dims)));
  }

  // A series ends at the first source that is missing.
  void visit_series(const std::string& file, const std::string& name, const std::string& own_path,
                    int depth) {
    for (std::uint64_t number = 0;; ++number) {
      const auto path = find_virtual_source(expand_name(file, number), own_path);
      const std::string dataset = expand_name(name, number);
      if (!path || !Hdf5File(*path, pulse_).find(dataset)) return;
      visit_source({*path, dataset}, depth);
      origins.sources.push_back({*path, dataset});
    }
  }

  // Returns its shape.
  Shape visit_source(const VirtualSource& wanted, int depth) {
    const std::string& path = wanted.file;
    const std::string& name = wanted.path;
    pulse_.step();
    if (const auto known = shapes_.find({path, name}); known != shapes_.end()) return known->second;
    const std::unique_ptr<Node> source = open_source(path, name);
    if (const auto& filter = source->array()->missing_filter) {
      throw DataError(
          fmt::format(R"({} is a virtual dataset whose source "{}" in {} needs {}, which libhdf5 )"
                      "lacks. Put its plug-in on HDF5_PLUGIN_PATH.",
                      subject_, name, path, *filter));
    }
    found.insert(path);  // which may hold only a link to the source
    origins.key = derive_key({origins.key, source->key()});
    shapes_[{path, name}] = source->array()->dims;
    visit(dynamic_cast<Hdf5Node&>(*source).id(), depth + 1);
    return source->array()->dims;
  }

  std::unique_ptr<Node> open_source(const std::string& path, const std::string& name) {
    try {
      return require_array(Hdf5File(path, pulse_), name);
    } catch (const DataError& error) {
      throw DataError(fmt::format("{} is a virtual dataset whose source can't be read: {}",
                                  subject_, error.what()));
    }
  }

  void visit_external_storage(hid_t dataset, hid_t creation, const std::string& own_path) {
    std::uint64_t unplaced = H5Sget_simple_extent_npoints(Handle(H5Dget_space(dataset)).get()) *
                             H5Tget_size(Handle(H5Dget_type(dataset)).get());
    const char* setting = std::getenv("HDF5_EXTFILE_PREFIX");
    const bool is_prefixed = setting != nullptr && *setting != '\0' && *setting != '$';
    const fs::path directory = is_prefixed ? fs::path(setting) : fs::path(own_path).parent_path();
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
  std::map<std::pair<std::string, std::string>, Shape> shapes_;  // of the sources so far
};

}  // namespace

Origins origins_of(hid_t dataset, const std::string& subject, Pulse& pulse) {
  OtherFiles files(subject, pulse);
  files.visit(dataset, 0);
  files.origins.files.assign(files.found.begin(), files.found.end());
  return std::move(files.origins);
}

}  // namespace stoker
