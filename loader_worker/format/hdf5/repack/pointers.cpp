#include "loader_worker/format/hdf5/repack/pointers.hpp"

#include <cstring>

#include "loader_worker/format/hdf5/record_type.hpp"
#include "loader_worker/values/typed_values.hpp"

namespace stoker {
namespace {

struct Run {
  std::byte* first;
  std::size_t count;
  std::size_t stride;

  std::byte* at(std::size_t index) const { return first + index * stride; }
};

std::uint64_t visit_run(hid_t type, Run run, const std::function<void(hid_t, std::byte*)>& visit) {
  if (!has_pointers(type)) return 0;
  std::uint64_t bytes = 0;
  const H5T_class_t kind = H5Tget_class(type);
  if (kind == H5T_COMPOUND) {
    for (const Member& member : members_of(type))
      bytes +=
          visit_run(member.type.get(), {run.first + member.offset, run.count, run.stride}, visit);
  } else if (kind == H5T_REFERENCE) {
    for (std::size_t index = 0; index < run.count; ++index) visit(type, run.at(index));
  } else if (kind == H5T_STRING) {
    for (std::size_t index = 0; index < run.count; ++index) {
      if (const auto* text = load<const char*>(run.at(index), 0)) bytes += std::strlen(text);
    }
  } else {
    const Handle base(H5Tget_super(type));
    const std::size_t base_bytes = H5Tget_size(base.get());
    for (std::size_t index = 0; index < run.count; ++index) {
      const hvl_t items = kind == H5T_VLEN ? load<hvl_t>(run.at(index), 0)
                                           : hvl_t{H5Tget_size(type) / base_bytes, run.at(index)};
      if (kind == H5T_VLEN) bytes += items.len * base_bytes;
      bytes +=
          visit_run(base.get(), {static_cast<std::byte*>(items.p), items.len, base_bytes}, visit);
    }
  }
  return bytes;
}

}  // namespace

std::uint64_t visit_pointers(hid_t type, std::byte* values, std::size_t count,
                             const std::function<void(hid_t, std::byte*)>& visit) {
  return visit_run(type, {values, count, H5Tget_size(type)}, visit);
}

}  // namespace stoker
