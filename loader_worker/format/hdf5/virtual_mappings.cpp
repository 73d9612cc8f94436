#include "loader_worker/format/hdf5/virtual_mappings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "common/text.hpp"
#include "loader_worker/array/grid.hpp"
#include "loader_worker/format/hdf5/array_facts.hpp"
#include "loader_worker/format/hdf5/driver.hpp"
#include "loader_worker/format/hdf5/file.hpp"

namespace stoker {
namespace {

namespace fs = std::filesystem;

using Extents = std::array<hsize_t, H5S_MAX_RANK>;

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

// Without asking first, since it may have been opened ahead.
std::optional<DataFile> open_if_present(const std::string& path) {
  try {
    return open_linked_file(path);
  } catch (const DataError&) {
    if (stamp_of(path)) throw;
    return std::nullopt;
  }
}

// Looks where libhdf5 will.
std::optional<DataFile> find_virtual_source(fs::path name, const fs::path& referrer) {
  if (name == ".") return open_linked_file(referrer);
  if (name.is_absolute()) {
    if (auto found = open_if_present(name)) return found;
    name = name.filename();
  }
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
    if (auto found = open_if_present(directory / name)) return found;
  }
  std::error_code unknown;
  return open_if_present(fs::canonical(referrer, unknown).parent_path() / name);
}

// A regular selection, of which one axis may have no end.
struct Hyperslab {
  explicit Hyperslab(hid_t space) {
    if (H5Sget_select_type(space) != H5S_SEL_HYPERSLABS || H5Sis_regular_hyperslab(space) <= 0)
      return;
    H5Sget_regular_hyperslab(space, start.data(), stride.data(), count.data(), block.data());
    for (std::size_t axis = 0; axis < start.size(); ++axis) {
      if (count[axis] == H5S_UNLIMITED || block[axis] == H5S_UNLIMITED) open_axis = axis;
    }
  }

  // These are along the open axis.
  std::uint64_t places_before(std::uint64_t end) const {
    const std::size_t axis = *open_axis;
    const std::uint64_t length = end - std::min<std::uint64_t>(end, start[axis]);
    if (block[axis] == H5S_UNLIMITED) return length;
    return length / stride[axis] * block[axis] +
           std::min<std::uint64_t>(length % stride[axis], block[axis]);
  }
  Handle places(const Shape& dims, std::uint64_t first, std::uint64_t end) const;

  Extents start{}, stride{}, count{}, block{};
  std::optional<std::size_t> open_axis;
};

Handle space_with(const Shape& dims) {
  Extents extents{};
  std::ranges::copy(dims, extents.begin());
  return Handle(H5Screate_simple(static_cast<int>(dims.size()), extents.data(), nullptr));
}

void select_box(hid_t space, H5S_seloper_t operation, const Box& box) {
  Extents origin{};
  Extents extent{};
  std::copy_n(box.origin.begin(), origin.size(), origin.begin());
  std::copy_n(box.extent.begin(), extent.size(), extent.begin());
  H5Sselect_hyperslab(space, operation, origin.data(), nullptr, extent.data(), nullptr);
}

Handle first_rows_of(const Shape& dims, std::uint64_t rows) {
  Box box = whole_box({.dims = dims});
  box.extent[0] = rows;
  Handle space = space_with(dims.empty() ? Shape{1} : dims);
  select_box(space.get(), H5S_SELECT_SET, box);
  return space;
}

Handle whole_of(const Shape& dims) {
  return first_rows_of(dims, dims.empty() ? 1 : dims[0]);
}

// `first` is the start of a block.
Handle Hyperslab::places(const Shape& dims, std::uint64_t first, std::uint64_t end) const {
  const std::size_t axis = *open_axis;
  Handle space = space_with(dims);
  H5Sselect_none(space.get());
  const std::uint64_t size = std::min<std::uint64_t>(block[axis], end);
  Hyperslab piece = *this;
  const auto add = [&](std::uint64_t place, std::uint64_t blocks, std::uint64_t length) {
    if (blocks == 0 || length == 0) return;
    piece.start[axis] = start[axis] + place / size * stride[axis];
    piece.count[axis] = blocks;
    piece.block[axis] = length;
    H5Sselect_hyperslab(space.get(), H5S_SELECT_OR, piece.start.data(), stride.data(),
                        piece.count.data(), piece.block.data());
  };
  if (first >= end) return space;
  add(first, (end - first) / size, size);
  add(round_down(end, size), 1, end % size);
  return space;
}

std::uint64_t size_of(const Handle& selection) {
  return std::max<hssize_t>(H5Sget_select_npoints(selection.get()), 0);
}

// As a file stores a selection, it has no extent of its own.
Handle within(const Shape& dims, const Handle& stored) {
  if (H5Sget_select_type(stored.get()) == H5S_SEL_ALL) return whole_of(dims);
  if (H5Sget_simple_extent_ndims(stored.get()) != std::ssize(dims)) return {};
  Handle space = space_with(dims);
  H5Sselect_copy(space.get(), stored.get());
  return H5Sselect_valid(space.get()) > 0 ? std::move(space) : Handle();
}

bool has_members_of(const ElementType& source, const ElementType& wanted) {
  return wanted.kind != ElementType::Kind::kRecord ||
         std::ranges::all_of(wanted.members, [&](const ElementType& member) {
           const auto own = std::ranges::find(source.members, member.name, &ElementType::name);
           return own != source.members.end() && has_members_of(*own, member);
         });
}

class MappingWalk {
 public:
  MappingWalk(hid_t dataset, const std::string& subject, Pulse& pulse)
      : creation_(H5Dget_create_plist(dataset)),
        facts_(facts_of(dataset)),
        own_path_(file_holding(dataset).path()),
        subject_(subject),
        pulse_(pulse) {}

  void run(const std::function<void(VirtualMapping&)>& visit) {
    std::size_t count = 0;
    H5Pget_virtual_count(creation_.get(), &count);
    for (std::size_t index = 0; index < count; ++index) {
      if (index % kMostExpected == 0) expect_sources(index, std::min(count, index + kMostExpected));
      const std::string file = text_of(index, H5Pget_virtual_filename);
      const std::string name = text_of(index, H5Pget_virtual_dsetname);
      const bool is_of_series = is_series(file) || is_series(name);
      for (std::uint64_t number = 0; number == 0 || is_of_series; ++number) {
        // A series ends at the first source that is missing.
        if (!open(expand_name(file, number), expand_name(name, number), !is_of_series)) break;
        VirtualMapping mapping{file_, path_, dynamic_cast<Hdf5Node&>(*source_)};
        select(index, is_of_series ? std::optional(number) : std::nullopt, mapping);
        visit(mapping);
      }
    }
  }

 private:
  std::string text_of(std::size_t index, decltype(H5Pget_virtual_filename)* getter) const {
    return name_from(
        [&](char* text, std::size_t size) { return getter(creation_.get(), index, text, size); });
  }

  void expect_sources(std::size_t first, std::size_t end) const {
    std::vector<std::string> files;
    for (std::size_t index = first; index < end; ++index) {
      const std::string file = text_of(index, H5Pget_virtual_filename);
      files.push_back(file == "." ? fs::path(own_path_).filename().string() : expand_name(file, 0));
    }
    expect_linked_files(std::move(files), own_path_);
  }

  [[noreturn]] void refuse(const std::string& trouble) const {
    throw DataError(fmt::format(R"({} is a virtual dataset whose source "{}" in {} {})", subject_,
                                path_, file_, trouble));
  }

  bool open(const std::string& file, const std::string& path, bool is_needed) {
    pulse_.step();
    if (source_ && file == file_as_named_ && path == path_) return true;
    std::optional<DataFile> found;
    try {
      found = find_virtual_source(file, own_path_);
      if (found) {
        const Hdf5File opened(*found, pulse_);
        if (!is_needed && !opened.find(path)) return false;
        source_ = require_array(opened, path);
      }
    } catch (const DataError& error) {
      throw DataError(fmt::format("{} is a virtual dataset whose source can't be read: {}",
                                  subject_, error.what()));
    }
    if (!found && !is_needed) return false;
    if (!found) {
      throw DataError(
          fmt::format("{} is a virtual dataset whose source {} is missing. Put it beside {}.",
                      subject_, file, fs::path(own_path_).filename().string()));
    }
    file_ = found->path();
    file_as_named_ = file;
    path_ = path;
    if (const auto& filter = source_->array()->missing_filter)
      refuse(fmt::format("needs {}, which libhdf5 lacks. Put its plug-in on HDF5_PLUGIN_PATH.",
                         *filter));
    if (!has_members_of(source_->array()->element, facts_.element))
      refuse("lacks some of its members. Write the virtual dataset again.");
    return true;
  }

  void select(std::size_t index, std::optional<std::uint64_t> number_in_series,
              VirtualMapping& mapping) const {
    const Shape& dims = source_->array()->dims;
    const Handle place(H5Pget_virtual_vspace(creation_.get(), index));
    const Handle taken(H5Pget_virtual_srcspace(creation_.get(), index));
    const Hyperslab to(place.get());
    const Hyperslab from(taken.get());
    mapping.is_open_ended = to.open_axis.has_value();
    if (to.open_axis && from.open_axis && *from.open_axis < dims.size()) {
      const std::uint64_t length = std::min(from.places_before(dims[*from.open_axis]),
                                            to.places_before(facts_.dims[*to.open_axis]));
      mapping.place = to.places(facts_.dims, 0, length);
      mapping.taken = within(dims, from.places(dims, 0, length));
    } else if (to.open_axis && number_in_series) {
      const std::uint64_t block = to.block[*to.open_axis];
      mapping.place =
          to.places(facts_.dims, *number_in_series * block, (*number_in_series + 1) * block);
      mapping.taken = within(dims, taken);
    } else if (!to.open_axis && !from.open_axis) {
      mapping.place = within(facts_.dims, place);
      mapping.taken = within(dims, taken);
    }
    if (mapping.place && H5Sget_select_type(taken.get()) == H5S_SEL_ALL)
      leave_out_later_rows(mapping);
    if (mapping.place && mapping.taken && size_of(mapping.place) == size_of(mapping.taken)) return;
    refuse(fmt::format(
        "is {}, too small or not of the shape that it maps. Write the virtual dataset again.",
        format_shape(dims)));
  }

  // Of a source that was mapped whole, and has grown along its first axis since.
  void leave_out_later_rows(VirtualMapping& mapping) const {
    const Shape& dims = source_->array()->dims;
    const std::uint64_t mapped = size_of(mapping.place);
    if (mapped == 0 || mapped >= element_count(dims) || dims.size() > facts_.dims.size()) return;
    const Shape box = bounds_of(mapping.place.get()).second;
    if (std::equal(dims.rbegin(), dims.rend() - 1, box.rbegin()))
      mapping.taken = first_rows_of(dims, mapped / (element_count(dims) / dims[0]));
  }

  Handle creation_;
  ArrayFacts facts_;
  std::string own_path_;
  const std::string& subject_;
  Pulse& pulse_;
  std::string file_;  // these are of the latest source
  std::string file_as_named_;
  std::string path_;
  std::unique_ptr<Node> source_;
};

void combine(const Handle& selection, H5S_seloper_t operation, const Handle& other) {
  if (size_of(other) == 0) return;
  if (size_of(selection) > 0) {
    H5Smodify_select(selection.get(), operation, other.get());
  } else if (operation == H5S_SELECT_OR) {
    H5Sselect_copy(selection.get(), other.get());
  }
}

Handle unwritten_part(Hdf5Node& node, const std::string& subject, int depth, Pulse& pulse) {
  const ArrayFacts& facts = *node.array();
  Handle unwritten = whole_of(facts.dims);
  // netCDF's default is no writer's choice, and a virtual dataset doesn't say that it is a gap.
  const bool is_filled =
      facts.has_fill_value && (facts.element.bytes == 1 || !facts.fill_value ||
                               facts.fill_value != default_fill(facts.element.dtype));
  if (facts.storage == Storage::kVirtual) {
    const Handle inherited = whole_of(facts.dims);
    H5Sselect_none(inherited.get());
    if (is_filled) H5Sselect_none(unwritten.get());
    for_each_mapping(node.id(), subject, depth, pulse, [&](VirtualMapping& mapping) {
      combine(unwritten, H5S_SELECT_NOTB, mapping.place);
      const Handle own = unwritten_part(mapping.source, subject, depth + 1, pulse);
      if (size_of(own) == 0 || size_of(mapping.taken) == 0) return;
      combine(inherited, H5S_SELECT_OR,
              Handle(H5Sselect_project_intersection(mapping.taken.get(), mapping.place.get(),
                                                    own.get())));
    });
    combine(unwritten, H5S_SELECT_OR, inherited);
    return unwritten;
  }
  if (!is_filled && facts.storage != Storage::kChunked && !is_written(node, whole_box(facts)))
    return unwritten;
  H5Sselect_none(unwritten.get());
  if (is_filled || facts.storage != Storage::kChunked) return unwritten;
  Box chunk = whole_box({.dims = facts.chunk});
  all_chunks_of(facts, whole_box(facts), [&](const Coordinates& origin) {
    chunk.origin = origin;
    for (std::size_t axis = 0; axis < facts.dims.size(); ++axis)
      chunk.extent[axis] = std::min(facts.chunk[axis], facts.dims[axis] - origin[axis]);
    if (!node.locate(origin)) select_box(unwritten.get(), H5S_SELECT_OR, chunk);
    return true;
  });
  return unwritten;
}

}  // namespace

void for_each_mapping(hid_t dataset, const std::string& subject, int depth, Pulse& pulse,
                      const std::function<void(VirtualMapping&)>& visit) {
  if (depth > kDeepestNesting) {
    throw DataError(
        fmt::format("{} is a virtual dataset that leads back to itself. Write it again.", subject));
  }
  const Hdf5Calls calls;
  MappingWalk(dataset, subject, pulse).run(visit);
  calls.check(subject);
}

Handle unwritten_part_of(Hdf5Node& node, const std::string& subject, Pulse& pulse) {
  return unwritten_part(node, subject, 0, pulse);
}

}  // namespace stoker
