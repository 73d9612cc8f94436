#include "loader_worker/format/hdf5/other_files.hpp"

#include <fmt/core.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <sstream>

#include "loader_worker/format/hdf5/driver.hpp"
#include "loader_worker/format/hdf5/file.hpp"
#include "loader_worker/format/hdf5/pipeline.hpp"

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
  for (const fs::path& directory : directories) {
    if (stamp_of(directory / name)) return directory / name;
  }
  return std::nullopt;
}

class OtherFiles {
 public:
  OtherFiles(const std::string& subject, Pulse& pulse) : subject_(subject), pulse_(pulse) {}

  void visit(hid_t dataset, int depth) {
    if (depth > kDeepestNesting) {
      throw DataError(fmt::format(
          "{} is a virtual dataset that leads back to itself. Write it again.", subject_));
    }
    const Handle creation(H5Dget_create_plist(dataset));
    const std::string own_path = file_holding(dataset).path();
    if (depth > 0) found.insert(own_path);
    may_have_short_chunks |= shrinks_before_lzf(creation.get());
    if (H5Pget_layout(creation.get()) == H5D_VIRTUAL) {
      visit_virtual_sources(creation.get(), own_path, depth);
    } else {
      visit_external_storage(dataset, creation.get(), own_path);
    }
  }

  std::function<void(hid_t)> on_source;
  std::set<std::string> found;
  bool may_have_short_chunks = false;

 private:
  void visit_virtual_sources(hid_t creation, const std::string& own_path, int depth) {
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
        continue;
      }
      const auto path = find_virtual_source(expand_name(file, 0), own_path);
      if (!path) {
        throw DataError(
            fmt::format("{} is a virtual dataset whose source {} is missing. Put it beside {}.",
                        subject_, expand_name(file, 0), fs::path(own_path).filename().string()));
      }
      visit_source(*path, expand_name(name, 0), depth);
    }
  }

  // A series ends at the first source that is missing.
  void visit_series(const std::string& file, const std::string& name, const std::string& own_path,
                    int depth) {
    for (std::uint64_t number = 0;; ++number) {
      const auto path = find_virtual_source(expand_name(file, number), own_path);
      const std::string dataset = expand_name(name, number);
      if (!path || H5Lexists(Hdf5File(*path, pulse_).id(), dataset.c_str(), H5P_DEFAULT) <= 0)
        return;
      visit_source(*path, dataset, depth);
    }
  }

  void visit_source(const std::string& path, const std::string& name, int depth) {
    pulse_.step();
    if (!visited_.emplace(path, name).second) return;
    const Handle source = open_source(path, name);
    if (const auto filter = missing_filter_of(Handle(H5Dget_create_plist(source.get())).get())) {
      throw DataError(
          fmt::format(R"({} is a virtual dataset whose source "{}" in {} needs {}, which libhdf5 )"
                      "lacks. Put its plug-in on HDF5_PLUGIN_PATH.",
                      subject_, name, path, *filter));
    }
    found.insert(path);  // which may hold only a link to the source
    if (on_source) on_source(source.get());
    visit(source.get(), depth + 1);
  }

  Handle open_source(const std::string& path, const std::string& name) {
    try {
      return Hdf5File(path, pulse_).open_dataset(name);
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
  std::set<std::pair<std::string, std::string>> visited_;
};

}  // namespace

std::vector<std::string> other_files_of(hid_t dataset, const std::string& subject, Pulse& pulse,
                                        const std::function<void(hid_t)>& on_source) {
  OtherFiles files(subject, pulse);
  files.on_source = on_source;
  files.visit(dataset, 0);
  return {files.found.begin(), files.found.end()};
}

void refuse_short_chunks(hid_t dataset, const std::string& subject, Pulse& pulse) {
  static std::set<std::string> excused;  // there may be thousands of sources to look through
  if (excused.contains(subject)) return;
  OtherFiles files(subject, pulse);
  files.visit(dataset, 0);
  if (!files.may_have_short_chunks) {
    throw DataError(
        fmt::format("{} has a corrupt chunk: its LZF data holds too few bytes. Restore the file "
                    "that stores it.",
                    subject));
  }
  excused.insert(subject);
}

}  // namespace stoker
