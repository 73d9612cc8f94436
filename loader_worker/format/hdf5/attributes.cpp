#include "loader_worker/format/hdf5/attributes.hpp"

#include <algorithm>

#include "loader_worker/format/hdf5/array_facts.hpp"
#include "loader_worker/format/hdf5/failures.hpp"
#include "loader_worker/format/hdf5/types.hpp"
#include "loader_worker/values/typed_values.hpp"

namespace stoker {
namespace {

std::uint64_t count_in(hid_t space) {
  return std::max<hssize_t>(H5Sget_simple_extent_npoints(space), 0);
}

}  // namespace

std::vector<std::string> attribute_names(hid_t object) {
  std::vector<std::string> names;
  const auto add = [](hid_t, const char* name, const H5A_info_t*, void* list) {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  noted(H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, add, &names));
  return names;
}

Attribute read_attribute(hid_t object, const std::string& name) {
  const Handle attribute(H5Aopen(object, name.c_str(), H5P_DEFAULT));
  const Handle stored(H5Aget_type(attribute.get()));
  const Handle space(H5Aget_space(attribute.get()));
  const ElementType::Kind kind = describe_type(stored.get()).kind;
  const bool is_text = kind == ElementType::Kind::kText;
  const std::uint64_t count = count_in(space.get());
  if (count == 0 || (!is_text && kind != ElementType::Kind::kNumbers)) return {};
  if (count > H5Aget_storage_size(attribute.get()))
    throw Unreadable("has an attribute with more values than bytes. It is damaged; restore it.");

  const Handle type = memory_type(stored.get(), is_text ? Reading::kText : Reading::kNumbers);
  const Elements elements = choose_elements(describe_type(type.get()));
  std::vector<std::byte> bytes(count * elements.format.bytes);
  if (H5Aread(attribute.get(), type.get(), bytes.data()) < 0) return {};

  Attribute result{.dtype = elements.dtype,
                   .shape = dims_of(space.get()),
                   .is_complex = elements.type.is_complex};
  result.shape.insert(result.shape.end(), elements.shape.begin(), elements.shape.end());
  const ValueRun& run = elements.runs.front();
  if (is_text) {
    std::string scratch;
    for (std::uint64_t index = 0; index < count * run.count; ++index)
      result.texts.emplace_back(run.text_at(index, elements.format.bytes, bytes, scratch));
    reclaim(type.get(), space.get(), bytes.data());
    return result;
  }
  ElementDecoder decoder;
  const auto values = decoder.decode({elements.format, elements.runs}, run.dtype, bytes);
  visit_dtype(run.dtype, [&]<typename Value>(Value) {
    for (std::uint64_t index = 0; index < count * run.count; ++index)
      result.numbers.push_back(load<Value>(values.data(), index));
  });
  return result;
}

Handle open_scale(hid_t dataset, std::size_t axis) {
  const Handle attribute(H5Aopen(dataset, "DIMENSION_LIST", H5P_DEFAULT));
  const Handle stored(H5Aget_type(attribute.get()));
  const Handle space(H5Aget_space(attribute.get()));
  const std::uint64_t count = count_in(space.get());
  if (axis >= count || count > H5S_MAX_RANK || H5Tget_class(stored.get()) != H5T_VLEN ||
      H5Tequal(Handle(H5Tget_super(stored.get())).get(), H5T_STD_REF_OBJ) <= 0) {
    return {};
  }
  // Copying a dataset to another file leaves a list that leads nowhere, and no value depends on it.
  const Hdf5Calls forgiven;
  const Handle type(H5Tvlen_create(H5T_STD_REF_OBJ));
  std::vector<hvl_t> lists(count);
  if (H5Aread(attribute.get(), type.get(), lists.data()) < 0) return {};
  Handle scale;
  if (lists[axis].len > 0)
    scale = Handle(H5Rdereference2(dataset, H5P_DEFAULT, H5R_OBJECT, lists[axis].p));
  reclaim(type.get(), space.get(), lists.data());
  const bool is_scale =
      scale && H5Iget_type(scale.get()) == H5I_DATASET && H5Aexists(scale.get(), "CLASS") > 0;
  return is_scale ? std::move(scale) : Handle();
}

}  // namespace stoker
