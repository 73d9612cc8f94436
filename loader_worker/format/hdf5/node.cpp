#include "loader_worker/format/hdf5/node.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "common/plan/permutation.hpp"
#include "common/text.hpp"
#include "loader_worker/format/hdf5/array_facts.hpp"
#include "loader_worker/format/hdf5/attributes.hpp"
#include "loader_worker/format/hdf5/driver.hpp"
#include "loader_worker/format/hdf5/heap_objects.hpp"
#include "loader_worker/format/hdf5/hints.hpp"
#include "loader_worker/format/hdf5/other_files.hpp"
#include "loader_worker/format/hdf5/short_chunks.hpp"
#include "loader_worker/format/hdf5/types.hpp"
#include "loader_worker/format/hdf5/virtual_mappings.hpp"

namespace stoker {
namespace {

constexpr std::size_t kMostKnownPaths = 4096;

const char* way_out_of_failed_read([[maybe_unused]] const ArrayFacts& facts) {
#if H5_VERSION_GE(1, 14, 5) && H5_VERSION_LE(1, 14, 6)
  if (std::ranges::count(facts.filters, H5Z_FILTER_SCALEOFFSET, &FilterStage::id) > 0) {
    return "This libhdf5 refuses scale-offset chunks that saved no bits. Build Stoker with another "
           "version than 1.14.5 or 1.14.6.";
  }
#endif
  return "The file is probably damaged; restore it.";
}

}  // namespace

std::uint64_t address_of(hid_t object) {
#if H5_VERSION_GE(1, 12, 0)
  H5O_info2_t info{};
  H5Oget_info3(object, &info, H5O_INFO_BASIC);
  std::uint64_t address = 0;
  std::memcpy(&address, &info.token, sizeof address);
  return address;
#else
  H5O_info_t info{};
  H5Oget_info2(object, &info, H5O_INFO_BASIC);
  return info.addr;
#endif
}

auto Hdf5Node::checked(const auto& call) const {
  const Hdf5Calls calls;
  try {
    auto result = call();
    calls.check(subject_);
    return result;
  } catch (const Unreadable& refusal) {
    calls.check(subject_);  // which is then the cause
    throw DataError(subject_ + " " + refusal.what());
  }
}

Hdf5Node::Hdf5Node(Handle object, std::string subject, Pulse& pulse)
    : object_(std::move(object)), subject_(std::move(subject)), pulse_(pulse) {
  if (H5Iget_type(id()) == H5I_DATASET) facts_ = checked([&] { return facts_of(id()); });
}

std::uint64_t Hdf5Node::key() const {
  return checked(
      [&] { return derive_key({file_holding(id()).raw().identity(), address_of(id())}); });
}

KnownFile Hdf5Node::file() const {
  return file_holding(id()).known();
}

bool Hdf5Node::has_attribute(const std::string& name) {
  if (!attribute_names_) {
    attribute_names_ = checked([&] { return stoker::attribute_names(id()); });
    std::ranges::sort(*attribute_names_);
  }
  return std::ranges::binary_search(*attribute_names_, name);
}

std::optional<Attribute> Hdf5Node::attribute(const std::string& name) {
  if (!has_attribute(name)) return std::nullopt;
  return checked([&] { return read_attribute(id(), name); });
}

std::vector<std::string> Hdf5Node::attribute_names() {
  has_attribute("");
  return *attribute_names_;
}

std::vector<std::string> Hdf5Node::children() {
  struct Visit {
    Pulse& pulse;
    std::vector<std::string> names;
  } visit{pulse_};
  const auto on_link = [](hid_t, const char* name, const H5L_info_t*, void* context) {
    static_cast<Visit*>(context)->pulse.step();
    static_cast<Visit*>(context)->names.emplace_back(name);
    return 0;
  };
  if (H5Iget_type(id()) != H5I_GROUP) return {};
  expect_walks_in(id());
  checked([&] {
    return noted(H5Literate(id(), H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, on_link, &visit));
  });
  return std::move(visit.names);
}

std::unique_ptr<Node> Hdf5Node::scale_of(std::size_t axis) {
  if (!has_attribute("DIMENSION_LIST")) return nullptr;
  Handle scale = checked([&] { return open_scale(id(), axis); });
  if (!scale) return nullptr;
  return std::make_unique<Hdf5Node>(
      std::move(scale), fmt::format("{}: the scale of its axis {}", subject_, axis), pulse_);
}

std::string Hdf5Node::find_path() {
  // libhdf5 may search the whole file, and thousands of variables ask about the same dimensions.
  static std::unordered_map<std::uint64_t, std::string> known;
  if (known.size() > kMostKnownPaths) known.clear();
  std::string& path = known[key()];
  if (!path.empty()) return path;
  return path = checked([&] {
           return name_from(
               [&](char* text, std::size_t size) { return H5Iget_name(id(), text, size); });
         });
}

hid_t Hdf5Node::type_for(Reading reading) {
  if (type_ && reading == reading_) return type_.get();
  free_strings();
  type_ = checked([&] { return memory_type(Handle(H5Dget_type(id())).get(), reading); });
  reading_ = reading;
  return type_.get();
}

ElementType Hdf5Node::type_as(Reading reading) {
  if (reading == Reading::kStored) return facts_->element;
  return checked([&] { return describe_type(type_for(reading)); });
}

void Hdf5Node::free_strings() {
  if (const Handle space = std::move(space_of_strings_))
    reclaim(type_.get(), space.get(), buffer_.reserve(0).data());
}

std::span<const std::byte> Hdf5Node::read(const Box& box, Reading reading) {
  free_strings();
  refuse_hidden_damage(box);
  if (reading == Reading::kText) expect_strings(id(), *facts_, box);
  const hid_t type = type_for(reading);
  const std::size_t rank = facts_->dims.size();
  std::array<hsize_t, kMostAxes> origin{};
  std::array<hsize_t, kMostAxes> extent{};
  std::uint64_t size = H5Tget_size(type);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    origin[axis] = box.origin[axis];
    size *= extent[axis] = box.extent[axis];
  }
  const std::span<std::byte> bytes = buffer_.reserve(size);
  // Where a dataset says never to fill, libhdf5 writes nothing.
  std::ranges::fill(bytes, std::byte{0});
  pulse_.step(
      std::max(size, saturating_product(element_count(facts_->chunk), facts_->element.bytes)));

  // Of the selection's own rank, since libhdf5 is far slower between two ranks.
  Handle dense = checked([&] {
    if (!space_) space_ = Handle(H5Dget_space(id()));
    if (rank > 0)
      H5Sselect_hyperslab(space_.get(), H5S_SELECT_SET, origin.data(), nullptr, extent.data(),
                          nullptr);
    return Handle(H5Screate_simple(static_cast<int>(rank), extent.data(), nullptr));
  });
  const bool is_read = pulse_.during(Activity::kInLibrary, [&] {
    return H5Dread(id(), type, dense.get(), space_.get(), H5P_DEFAULT, bytes.data()) >= 0;
  });
  const std::string cause = is_read ? "" : hdf5_failure();
  rethrow_driver_failure();
  if (is_read && reading == Reading::kText) space_of_strings_ = std::move(dense);
  if (is_read) return bytes;
  throw DataError(fmt::format("{} can't be read at {} ({}). {}", subject_,
                              format_shape(std::span(box.origin).first(rank)), cause,
                              way_out_of_failed_read(*facts_)));
}

void Hdf5Node::refuse_hidden_damage(const Box& box) {
  checked([&] {
    refuse_short_chunks(id(), *facts_, box, pulse_);
    return 0;
  });
}

void Hdf5Node::expect_all_chunks() {
  expect_walks_in(id());
}

std::optional<ChunkLocation> Hdf5Node::locate(const Coordinates& origin) {
  pulse_.step();
  return locate_chunk(id(), origin);
}

std::vector<HeapObject> Hdf5Node::locate_lists(const Box& box) {
  pulse_.step(saturating_product(element_count(facts_->chunk), facts_->element.bytes));
  return checked([&] { return locate_heap_objects(id(), facts_->dims.size(), box); });
}

std::uint64_t Hdf5Node::count_chunks() {
  expect_all_chunks();
  return checked([&] {
    hsize_t count = 0;
    H5Dget_num_chunks(id(), Handle(H5Dget_space(id())).get(), &count);
    return count;
  });
}

std::uint64_t Hdf5Node::stored_bytes() {
  expect_all_chunks();
  return checked([&] { return H5Dget_storage_size(id()); });
}

void Hdf5Node::read_stored(std::uint64_t address, std::span<std::byte> bytes) {
  file_holding(id()).read(address, bytes);
}

bool Hdf5Node::maps_written_values(const Box& box) {
  return checked([&] {
    if (!unwritten_) unwritten_ = unwritten_part_of(*this, subject_, pulse_);
    std::array<hsize_t, kMostAxes> first{};
    std::array<hsize_t, kMostAxes> last{};
    for (std::size_t axis = 0; axis < facts_->dims.size(); ++axis) {
      if (box.extent[axis] == 0) return true;
      first[axis] = box.origin[axis];
      last[axis] = box.origin[axis] + box.extent[axis] - 1;
    }
    return H5Sselect_intersect_block(unwritten_.get(), first.data(), last.data()) == 0;
  });
}

Origins Hdf5Node::origins() {
  if (facts_->storage != Storage::kVirtual && facts_->storage != Storage::kExternal) return {};
  return origins_of(id(), subject_, pulse_);
}

}  // namespace stoker
