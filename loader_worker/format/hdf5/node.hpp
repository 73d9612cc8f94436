#pragma once

#include <optional>
#include <string>

#include "common/os/aligned_buffer.hpp"
#include "common/shm/pulse.hpp"
#include "loader_worker/array/format.hpp"
#include "loader_worker/format/hdf5/handle.hpp"

namespace stoker {

// Of an object's header, within its file.
std::uint64_t address_of(hid_t object);

class Hdf5Node final : public Node {
 public:
  // `subject` starts its messages, as in `train.h5: "x"`.
  Hdf5Node(Handle object, std::string subject, Pulse& pulse);
  Hdf5Node(const Hdf5Node&) = delete;
  Hdf5Node& operator=(const Hdf5Node&) = delete;
  ~Hdf5Node() override { free_strings(); }

  hid_t id() const { return object_.get(); }

  const ArrayFacts* array() const override { return facts_ ? &*facts_ : nullptr; }
  std::uint64_t key() const override;
  KnownFile file() const override;
  std::optional<Attribute> attribute(const std::string& name) override;
  std::vector<std::string> attribute_names() override;
  std::vector<std::string> children() override;
  std::unique_ptr<Node> scale_of(std::size_t axis) override;
  std::string find_path() override;

  std::span<const std::byte> read(const Box& box, Reading reading) override;
  void refuse_hidden_damage(const Box& box) override;
  ElementType type_as(Reading reading) override;
  void expect_all_chunks() override;
  std::optional<ChunkLocation> locate(const Coordinates& origin) override;
  std::vector<HeapObject> locate_lists(const Box& box) override;
  std::uint64_t count_chunks() override;
  std::uint64_t stored_bytes() override;
  void read_stored(std::uint64_t address, std::span<std::byte> bytes) override;
  Origins origins() override;
  bool maps_written_values(const Box& box) override;

 private:
  // Throws a DataError if libhdf5 fails within `call`, or that throws Unreadable.
  auto checked(const auto& call) const;
  bool has_attribute(const std::string& name);
  hid_t type_for(Reading reading);
  void free_strings();

  Handle object_;
  std::string subject_;
  Pulse& pulse_;
  std::optional<ArrayFacts> facts_;
  std::optional<std::vector<std::string>> attribute_names_;
  Handle unwritten_;  // of a virtual dataset, once that is asked

  // Of the latest read.
  Handle space_;
  Reading reading_ = Reading::kStored;
  Handle type_;
  Handle space_of_strings_;  // that libhdf5 allocated
  AlignedBuffer buffer_{64};
};

}  // namespace stoker
