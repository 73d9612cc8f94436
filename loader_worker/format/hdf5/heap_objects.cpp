#include "loader_worker/format/hdf5/heap_objects.hpp"

#include <cstring>
#include "loader_worker/format/hdf5/handle.hpp"

namespace stoker {
namespace {

constexpr std::size_t kLengthBytes = 4;
constexpr std::size_t kNumberBytes = 4;

// What a dataset stores for a list is its length and its place. libhdf5 hands that to whatever
// converts the type, so a conversion that does nothing gets it from any layout and filter.
herr_t keep_stored_form(hid_t from, hid_t to, H5T_cdata_t* state, std::size_t /*count*/,
                        std::size_t /*stride*/, std::size_t /*background_stride*/, void* /*buffer*/,
                        void* /*background*/, hid_t /*transfer*/) {
  if (state->command != H5T_CONV_INIT) return 0;
  state->need_bkg = H5T_BKG_NO;
  return H5Tget_size(from) == H5Tget_size(to) ? 0 : -1;
}

}  // namespace

std::vector<HeapObject> locate_heap_objects(hid_t dataset, std::size_t rank, const Box& box) {
  const Handle creation(H5Fget_create_plist(Handle(H5Iget_file_id(dataset)).get()));
  std::size_t address_bytes = 0;
  hsize_t user_block = 0;
  H5Pget_sizes(creation.get(), &address_bytes, nullptr);
  H5Pget_userblock(creation.get(), &user_block);
  const std::size_t stored_bytes = kLengthBytes + address_bytes + kNumberBytes;
  const Handle stored_form(H5Tcreate(H5T_OPAQUE, stored_bytes));
  [[maybe_unused]] static const herr_t kRegistered =
      H5Tregister(H5T_PERS_SOFT, "stored form", Handle(H5Tvlen_create(H5T_NATIVE_UCHAR)).get(),
                  stored_form.get(), keep_stored_form);

  std::array<hsize_t, kMostAxes> origin{};
  std::array<hsize_t, kMostAxes> extent{};
  std::uint64_t count = 1;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    origin[axis] = box.origin[axis];
    count *= extent[axis] = box.extent[axis];
  }
  const Handle space(H5Dget_space(dataset));
  if (rank > 0)
    H5Sselect_hyperslab(space.get(), H5S_SELECT_SET, origin.data(), nullptr, extent.data(),
                        nullptr);
  const Handle dense(H5Screate_simple(static_cast<int>(rank), extent.data(), nullptr));
  std::vector<std::byte> stored(count * stored_bytes);
  if (H5Dread(dataset, stored_form.get(), dense.get(), space.get(), H5P_DEFAULT, stored.data()) < 0)
    throw Unreadable("has lists that can't be found. It is damaged; restore it.");

  std::vector<HeapObject> objects(count);
  for (const std::byte* next = stored.data(); HeapObject & object : objects) {
    std::memcpy(&object.entries, next, kLengthBytes);
    std::memcpy(&object.collection, next + kLengthBytes,
                std::min(address_bytes, sizeof object.collection));
    std::memcpy(&object.number, next + kLengthBytes + address_bytes, kNumberBytes);
    object.collection += user_block;
    next += stored_bytes;
  }
  return objects;
}

}  // namespace stoker
