#include "loader_worker/format/hdf5/repack/contents.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "common/spec/dtype.hpp"
#include "loader_worker/format/hdf5/driver.hpp"
#include "loader_worker/format/hdf5/other_files.hpp"
#include "loader_worker/format/hdf5/pipeline.hpp"
#include "loader_worker/format/hdf5/record_type.hpp"

namespace stoker {
namespace {

// In the order of their creation, if the group knows it.
std::vector<std::string> link_names(hid_t group, const Subject& subject) {
  unsigned order = 0;
  H5Pget_link_creation_order(subject.own(H5Gget_create_plist(group)).get(), &order);
  std::vector<std::string> names;
  const auto add = [](hid_t, const char* name, const H5L_info_t*, void* list) {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  subject.check(H5Literate(group, order != 0 ? H5_INDEX_CRT_ORDER : H5_INDEX_NAME, H5_ITER_INC,
                           nullptr, add, &names));
  return names;
}

}  // namespace

Contents::Contents(const Hdf5File& file, Pulse& pulse) : file_(file), pulse_(pulse) {
  add_object(Subject(file.path(), "/").own(H5Oopen(file.id(), "/", H5P_DEFAULT)).get(), "/");
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows
  for (std::size_t index = 0; index < objects.size(); ++index) {
    if (objects[index].kind == H5I_GROUP) list_group(std::string(objects[index].path));
  }
}

std::optional<std::size_t> Contents::find(hid_t object) const {
  if (file_holding(object).raw().identity() != file_holding(file_.id()).raw().identity())
    return std::nullopt;
  const auto found = by_address_.find(address_of(object));
  return found == by_address_.end() ? std::nullopt : std::optional(found->second);
}

void Contents::list_group(const std::string& path) {
  const Subject subject(file_.path(), path);
  const Handle group = subject.own(H5Gopen2(file_.id(), path.c_str(), H5P_DEFAULT));
  for (const std::string& name : link_names(group.get(), subject)) {
    pulse_.step();
    StoredLink link{path == "/" ? name : fmt::format("{}/{}", path, name)};
    describe_link(group.get(), name, link);
    links.push_back(std::move(link));
  }
}

void Contents::describe_link(hid_t group, const std::string& name, StoredLink& link) {
  const Subject subject(file_.path(), link.path);
  H5L_info_t info{};
  subject.check(H5Lget_info(group, name.c_str(), &info, H5P_DEFAULT));
  link.type = info.type;
  link.encoding = info.cset;
  if (info.type == H5L_TYPE_HARD) {
    link.object =
        add_object(subject.own(H5Oopen(group, name.c_str(), H5P_DEFAULT)).get(), link.path);
    return;
  }
  if (info.type != H5L_TYPE_SOFT && info.type != H5L_TYPE_EXTERNAL) {
    throw DataError(fmt::format("{} is a link of a kind that only its writer knows. Remove it.",
                                subject.text()));
  }
  std::string value(info.u.val_size, '\0');
  subject.check(H5Lget_val(group, name.c_str(), value.data(), value.size(), H5P_DEFAULT));
  const char* target = value.c_str();
  const char* target_file = "";
  if (info.type == H5L_TYPE_EXTERNAL)
    subject.check(H5Lunpack_elink_val(value.data(), value.size(), nullptr, &target_file, &target));
  link.target = target;
  link.target_file = target_file;
}

std::size_t Contents::add_object(hid_t object, const std::string& path) {
  const auto [entry, is_new] = by_address_.emplace(address_of(object), objects.size());
  if (is_new) {
    StoredObject& stored = objects.emplace_back(StoredObject{path, H5Iget_type(object)});
    if (stored.kind == H5I_DATASET) describe_dataset(object, stored);
  }
  return entry->second;
}

void Contents::describe_dataset(hid_t dataset, StoredObject& stored) {
  const Subject subject(file_.path(), stored.path);
  const Handle creation = subject.own(H5Dget_create_plist(dataset));
  if (const auto filter = missing_filter_of(creation.get())) {
    throw DataError(
        fmt::format("{} needs {}, which libhdf5 lacks. Put its plug-in on HDF5_PLUGIN_PATH.",
                    subject.text(), *filter));
  }
  Origins origins = origins_of(dataset, subject.text(), pulse_);
  for (std::string& path : origins.files) other_files.insert(std::move(path));

  const Handle space = subject.own(H5Dget_space(dataset));
  const Handle type = subject.own(H5Dget_type(dataset));
  std::array<hsize_t, H5S_MAX_RANK> dims{};
  const int rank = H5Sget_simple_extent_dims(space.get(), dims.data(), nullptr);
  if (rank > 0) stored.rows = dims[0];
  stored.bytes =
      saturating_product(H5Sget_simple_extent_npoints(space.get()), H5Tget_size(type.get()));
  stored.is_self_contained = !has_pointers(type.get());

  std::array<hsize_t, H5S_MAX_RANK> chunk{1};
  if (H5Pget_layout(creation.get()) == H5D_CHUNKED)
    H5Pget_chunk(creation.get(), rank, chunk.data());
  std::uint64_t chunk_bytes = stored.band_bytes = chunk[0] * H5Tget_size(type.get());
  for (int axis = 1; axis < rank; ++axis) {
    chunk_bytes = saturating_product(chunk_bytes, chunk[axis]);
    stored.band_bytes = saturating_product(stored.band_bytes, std::max(dims[axis], chunk[axis]));
  }
  if (H5Pget_nfilters(creation.get()) > 0) stored.filtered_chunk_bytes = chunk_bytes;
}

}  // namespace stoker
