#include "loader_worker/format/hdf5/repack/values.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "common/arithmetic.hpp"
#include "loader_worker/array/grid.hpp"
#include "loader_worker/format/hdf5/array_facts.hpp"
#include "loader_worker/format/hdf5/failures.hpp"
#include "loader_worker/format/hdf5/record_type.hpp"
#include "loader_worker/format/hdf5/repack/pointers.hpp"
#include "loader_worker/format/hdf5/repack/slabs.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kSlabBytes = 1 * kMiB;
// The lengths of strings and sequences show only once they are read, so such slabs start with one
// element and grow while they stay small.
constexpr std::uint64_t kMostPointingElements = 1024;

// In the order of their creation, if the object knows it.
std::vector<std::string> attribute_names(hid_t object, H5I_type_t kind, const Subject& subject) {
  const Handle creation = subject.own(kind == H5I_DATASET ? H5Dget_create_plist(object)
                                      : kind == H5I_GROUP ? H5Gget_create_plist(object)
                                                          : H5Tget_create_plist(object));
  unsigned order = 0;
  H5Pget_attr_creation_order(creation.get(), &order);
  std::vector<std::string> names;
  const auto add = [](hid_t, const char* name, const H5A_info_t*, void* list) {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  subject.check(noted(H5Aiterate2(object, order != 0 ? H5_INDEX_CRT_ORDER : H5_INDEX_NAME,
                                  H5_ITER_INC, nullptr, add, &names)));
  return names;
}

}  // namespace

// Room for values of a stored type, unconverted. Owns the strings and sequences read into it.
class ValueCopier::Values {
 public:
  Values(hid_t type, hsize_t count)
      : type_(type),
        count_(count),
        space_(H5Screate_simple(1, &count, nullptr)),
        bytes_(count * H5Tget_size(type)) {}
  Values(const Values&) = delete;
  Values& operator=(const Values&) = delete;
  ~Values() {
    if (!has_pointers(type_)) return;
#if H5_VERSION_GE(1, 12, 0)
    H5Treclaim(type_, space_.get(), H5P_DEFAULT, bytes_.data());
#else
    H5Dvlen_reclaim(type_, space_.get(), H5P_DEFAULT, bytes_.data());
#endif
  }

  hid_t type() const { return type_; }
  std::uint64_t count() const { return count_; }
  std::span<std::byte> bytes() { return bytes_; }

 private:
  hid_t type_;
  std::uint64_t count_;
  Handle space_;
  std::vector<std::byte> bytes_;  // zeros, since libhdf5 may leave unwritten values alone
};

ValueCopier::ValueCopier(const Hdf5File& input, const Contents& contents, const ObjectMaker& output,
                         const RepackBrief& brief, SkeletonProgress& progress, Pulse& pulse)
    : input_(input),
      contents_(contents),
      output_(output),
      brief_(brief),
      progress_(progress),
      pulse_(pulse),
      dataset_access_(H5Pcreate(H5P_DATASET_ACCESS)) {
  // Slabs don't follow chunks.
  constexpr std::size_t kCacheSlots = 4099;
  H5Pset_chunk_cache(dataset_access_.get(), kCacheSlots, brief.memory_bytes / kMemoryPerCacheByte,
                     1);
}

void ValueCopier::copy_attributes(const StoredObject& stored) {
  const Subject subject(input_.path(), stored.path);
  const Handle source = subject.own(H5Oopen(input_.id(), stored.path.c_str(), H5P_DEFAULT));
  const Handle target = subject.own(H5Oopen(output_.file(), stored.path.c_str(), H5P_DEFAULT));
  for (const std::string& name : attribute_names(source.get(), stored.kind, subject)) {
    pulse_.step();
    copy_attribute(source.get(), target.get(), name, stored);
  }
  const std::string comment = comment_of(source.get());
  if (!comment.empty()) subject.check(H5Oset_comment(target.get(), comment.c_str()));
}

void ValueCopier::copy_attribute(hid_t source, hid_t target, const std::string& name,
                                 const StoredObject& stored) {
  const Subject subject(input_.path(), stored.path);
  const Handle attribute = subject.own(H5Aopen(source, name.c_str(), H5P_DEFAULT));
  const Handle type = subject.own(H5Aget_type(attribute.get()));
  const Handle space = subject.own(H5Aget_space(attribute.get()));
  const Handle creation = subject.own(H5Aget_create_plist(attribute.get()));
  const Handle copy =
      subject.own(H5Acreate2(target, name.c_str(), output_.counterpart(type.get()).get(),
                             space.get(), creation.get(), H5P_DEFAULT));
  Values values(type.get(), H5Sget_simple_extent_npoints(space.get()));
  if (values.count() == 0) return;
  subject.check(H5Aread(attribute.get(), type.get(), values.bytes().data()));
  translate(values, stored);
  subject.check(H5Awrite(copy.get(), type.get(), values.bytes().data()));
}

void ValueCopier::copy_dataset(const StoredObject& stored) {
  if (stored.bytes == 0) return;
  const auto check = [&](const Hdf5File& file, const std::string& path) {
    std::unique_ptr<Node> node = require_array(file, path);
    node->refuse_hidden_damage(whole_box(*node->array()));
    return node;
  };
  for (const VirtualSource& source : check(input_, stored.path)->origins().sources)
    check(Hdf5File(source.file, pulse_), source.path);
  const Subject subject(input_.path(), stored.path);
  const Handle source =
      subject.own(H5Dopen2(input_.id(), stored.path.c_str(), dataset_access_.get()));
  const Handle target = subject.own(H5Dopen2(output_.file(), stored.path.c_str(), H5P_DEFAULT));
  const Handle type = subject.own(H5Dget_type(source.get()));
  const std::uint64_t most = stored.is_self_contained
                                 ? divide_up(kSlabBytes, H5Tget_size(type.get()))
                                 : kMostPointingElements;
  Slabs slabs(subject.own(H5Dget_space(source.get())), subject.own(H5Dget_space(target.get())),
              stored.is_shuffled ? std::optional(brief_.destinations(*stored.rows)) : std::nullopt);
  for (std::uint64_t wanted = stored.is_self_contained ? most : 1; slabs.advance(wanted);) {
    Values values(type.get(), slabs.count());
    pulse_.step(values.bytes().size());
    subject.check(H5Dread(source.get(), type.get(), slabs.in_memory(), slabs.in_source(),
                          H5P_DEFAULT, values.bytes().data()));
    const std::uint64_t bytes = translate(values, stored);
    subject.check(H5Dwrite(target.get(), type.get(), slabs.in_memory(), slabs.in_target(),
                           H5P_DEFAULT, values.bytes().data()));
    add_as_sole_writer(progress_.copied_bytes, values.bytes().size());
    wanted = std::clamp<std::uint64_t>(values.count() * kSlabBytes / bytes, 1,
                                       std::min(2 * wanted, most));
  }
}

std::uint64_t ValueCopier::translate(Values& values, const StoredObject& holder) {
  const auto on_reference = [&](hid_t type, std::byte* reference) {
    translate_reference(type, reference, holder);
  };
  return values.bytes().size() +
         visit_pointers(values.type(), values.bytes().data(), values.count(), on_reference);
}

void ValueCopier::translate_reference(hid_t type, std::byte* reference,
                                      const StoredObject& holder) {
  const Subject subject(input_.path(), holder.path);
  const bool is_region = H5Tequal(type, H5T_STD_REF_DSETREG) > 0;
  if (!is_region && H5Tequal(type, H5T_STD_REF_OBJ) <= 0) {
    throw DataError(fmt::format(
        "{} holds references of HDF5 1.12's kind, which can't be repacked. Remove them first.",
        subject.text()));
  }
  const std::size_t bytes = H5Tget_size(type);
  std::array<std::uint64_t, 2> before{};
  std::array<std::uint64_t, 2> after{};
  std::memcpy(before.data(), reference, bytes);
  if (before == after) return;  // null

  pulse_.step();
  const H5R_type_t kind = is_region ? H5R_DATASET_REGION : H5R_OBJECT;
  const Handle object(H5Rdereference2(input_.id(), H5P_DEFAULT, kind, before.data()));
  if (const auto index = object ? contents_.find(object.get()) : std::nullopt) {
    const StoredObject& referred = contents_.objects[*index];
    if (is_region && referred.is_shuffled) {
      throw SpecError(fmt::format(
          R"({} refers to a region of "{}", which shuffling would scatter. Leave out --shuffle.)",
          subject.text(), referred.path));
    }
    const Handle region =
        is_region ? subject.own(H5Rget_region(input_.id(), kind, before.data())) : Handle();
    subject.check(
        H5Rcreate(after.data(), output_.file(), referred.path.c_str(), kind, region.get()));
  } else {
    dangling_.insert(holder.path);
  }
  std::memcpy(reference, after.data(), bytes);
}

}  // namespace stoker
