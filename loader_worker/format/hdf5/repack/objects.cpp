#include "loader_worker/format/hdf5/repack/objects.hpp"

#include <array>
#include <vector>

#include "common/arithmetic.hpp"

namespace stoker {
namespace {

// Fresh, as the source's own settings hold its layout, and addresses in its file.
Handle creation_like(hid_t source_settings, hid_t settings_class) {
  Handle creation(H5Pcreate(settings_class));
  H5Pset_obj_track_times(creation.get(), false);  // so that the same input gives the same bytes
  unsigned order = 0;
  H5Pget_attr_creation_order(source_settings, &order);
  H5Pset_attr_creation_order(creation.get(), order);
  if (H5Pisa_class(source_settings, H5P_GROUP_CREATE) > 0) {
    H5Pget_link_creation_order(source_settings, &order);
    H5Pset_link_creation_order(creation.get(), order);
  }
  return creation;
}

// netCDF takes it for the value that marks missing data.
void keep_fill_value(hid_t source_settings, hid_t type, hid_t creation) {
  H5D_fill_value_t status{};
  H5Pfill_value_defined(source_settings, &status);
  if (status != H5D_FILL_VALUE_USER_DEFINED) return;
  const Handle transient(H5Tcopy(type));
  std::vector<std::byte> value(H5Tget_size(type));
  if (H5Pget_fill_value(source_settings, transient.get(), value.data()) >= 0)
    H5Pset_fill_value(creation, transient.get(), value.data());
}

// A contiguous dataset can't grow.
Handle fixed_space_of(hid_t dataset, const Subject& subject) {
  Handle space = subject.own(H5Dget_space(dataset));
  std::array<hsize_t, H5S_MAX_RANK> dims{};
  const int rank = H5Sget_simple_extent_dims(space.get(), dims.data(), nullptr);
  return rank > 0 ? subject.own(H5Screate_simple(rank, dims.data(), nullptr)) : std::move(space);
}

}  // namespace

ObjectMaker::ObjectMaker(const Hdf5File& input, const Contents& contents, Handle access,
                         Pulse& pulse)
    : input_(input), contents_(contents) {
  make_file(access.get());
  // A dataset may come before the link to its type.
  for (std::size_t index = 0; index < contents.objects.size(); ++index) {
    const StoredObject& stored = contents.objects[index];
    if (stored.kind == H5I_DATATYPE)
      named_types_[index] = make_object(index, Subject(input.path(), stored.path));
  }
  for (const StoredLink& link : contents.links) {
    pulse.step();
    make_link(link);
  }
}

Handle ObjectMaker::counterpart(hid_t type) const {
  const auto index = H5Tcommitted(type) > 0 ? contents_.find(type) : std::nullopt;
  if (!index) return Handle(H5Tcopy(type));
  const hid_t named = named_types_.at(*index).get();
  H5Iinc_ref(named);
  return Handle(named);
}

void ObjectMaker::close() {
  named_types_.clear();
  const hid_t file = file_.get();
  H5Iinc_ref(file);
  file_ = Handle();
  Subject(input_.path(), "/").check(H5Fclose(file));
}

void ObjectMaker::make_file(hid_t access) {
  const Subject subject(input_.path(), "/");
  const Handle root = subject.own(H5Gopen2(input_.id(), "/", H5P_DEFAULT));
  const Handle creation =
      creation_like(subject.own(H5Gget_create_plist(root.get())).get(), H5P_FILE_CREATE);
  H5Pget_userblock(subject.own(H5Fget_create_plist(input_.id())).get(), &user_block_bytes_);
  H5Pset_userblock(creation.get(), user_block_bytes_);
  // Rows of whole pages then lie in whole pages. libhdf5 allows it only behind such a user block.
  constexpr hsize_t kPageBytes = 4 * kKiB;
  if (user_block_bytes_ % kPageBytes == 0) H5Pset_alignment(access, kMiB, kPageBytes);
  file_ = subject.own(H5Fcreate("output", H5F_ACC_TRUNC, creation.get(), access));
}

void ObjectMaker::make_link(const StoredLink& link) {
  const Subject subject(input_.path(), link.path);
  const Handle settings(H5Pcreate(H5P_LINK_CREATE));
  H5Pset_char_encoding(settings.get(), link.encoding);
  const char* path = link.path.c_str();
  if (link.type == H5L_TYPE_SOFT) {
    subject.check(H5Lcreate_soft(link.target.c_str(), file(), path, settings.get(), H5P_DEFAULT));
  } else if (link.type == H5L_TYPE_EXTERNAL) {
    subject.check(H5Lcreate_external(link.target_file.c_str(), link.target.c_str(), file(), path,
                                     settings.get(), H5P_DEFAULT));
  } else if (const std::string& first = contents_.objects[link.object].path; first != link.path) {
    subject.check(H5Lcreate_hard(file(), first.c_str(), file(), path, settings.get(), H5P_DEFAULT));
  } else {
    const auto named = named_types_.find(link.object);
    const Handle made = named == named_types_.end() ? make_object(link.object, subject) : Handle();
    subject.check(H5Olink(made ? made.get() : named->second.get(), file(), path, settings.get(),
                          H5P_DEFAULT));
  }
}

Handle ObjectMaker::make_object(std::size_t index, const Subject& subject) {
  const StoredObject& stored = contents_.objects[index];
  const Handle source = subject.own(H5Oopen(input_.id(), stored.path.c_str(), H5P_DEFAULT));
  if (stored.kind == H5I_DATASET) return make_dataset(source.get(), stored, subject);
  if (stored.kind == H5I_GROUP) {
    const Handle creation =
        creation_like(subject.own(H5Gget_create_plist(source.get())).get(), H5P_GROUP_CREATE);
    return subject.own(H5Gcreate_anon(file(), creation.get(), H5P_DEFAULT));
  }
  const Handle creation =
      creation_like(subject.own(H5Tget_create_plist(source.get())).get(), H5P_DATATYPE_CREATE);
  Handle type = subject.own(H5Tcopy(source.get()));
  subject.check(H5Tcommit_anon(file(), type.get(), creation.get(), H5P_DEFAULT));
  return type;
}

Handle ObjectMaker::make_dataset(hid_t source, const StoredObject& stored,
                                 const Subject& subject) const {
  const Handle source_settings = subject.own(H5Dget_create_plist(source));
  const Handle creation = creation_like(source_settings.get(), H5P_DATASET_CREATE);
  const Handle type = subject.own(H5Dget_type(source));
  if (stored.is_self_contained) {
    keep_fill_value(source_settings.get(), type.get(), creation.get());
    H5Pset_alloc_time(creation.get(), H5D_ALLOC_TIME_EARLY);
    H5Pset_fill_time(creation.get(), H5D_FILL_TIME_NEVER);
  }
  return subject.own(H5Dcreate_anon(file(), counterpart(type.get()).get(),
                                    fixed_space_of(source, subject).get(), creation.get(),
                                    H5P_DEFAULT));
}

}  // namespace stoker
