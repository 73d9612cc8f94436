#include "loader_worker/format/hdf5/packing.hpp"

#include <fmt/core.h>

#include <strings.h>
#include <array>
#include <cmath>
#include <optional>

#include "common/text.hpp"

namespace stoker {
namespace {

Handle single_attribute(hid_t dataset, const char* name) {
  if (H5Aexists(dataset, name) <= 0) return {};
  Handle attribute(H5Aopen(dataset, name, H5P_DEFAULT));
  if (H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute.get())).get()) == 1)
    return attribute;
  throw Unreadable(
      fmt::format(R"(has an attribute "{}" that is not one value. Set "decode" to "raw".)", name));
}

std::optional<double> number_attribute(hid_t dataset, const char* name) {
  const Handle attribute = single_attribute(dataset, name);
  double value = 0;
  if (!attribute) return std::nullopt;
  if (H5Aread(attribute.get(), H5T_NATIVE_DOUBLE, &value) >= 0) return value;
  throw Unreadable(
      fmt::format(R"(has an attribute "{}" that is not a number. Set "decode" to "raw".)", name));
}

bool says_unsigned(hid_t dataset) {
  const Handle attribute = single_attribute(dataset, "_Unsigned");
  if (!attribute) return false;
  const Handle type(H5Aget_type(attribute.get()));
  if (H5Tget_class(type.get()) != H5T_STRING) return false;
  if (H5Tis_variable_str(type.get()) > 0) {
    char* text = nullptr;
    const bool is_true = H5Aread(attribute.get(), type.get(), static_cast<void*>(&text)) >= 0 &&
                         text != nullptr && strcasecmp(text, "true") == 0;
    H5free_memory(text);
    return is_true;
  }
  std::string text(H5Tget_size(type.get()), '\0');
  return H5Aread(attribute.get(), type.get(), text.data()) >= 0 &&
         strcasecmp(text.c_str(), "true") == 0;
}

}  // namespace

void apply_packing(hid_t dataset, const FieldSpec& field, Elements& elements) {
  if (field.decode == Decode::kRaw || field.as_bytes || !field.members.empty() ||
      elements.is_text || elements.is_complex)
    return;
  const std::optional<double> scale = number_attribute(dataset, "scale_factor");
  const std::optional<double> offset = number_attribute(dataset, "add_offset");
  // A fill value of NaN already is what it stands for.
  double fill = number_attribute(dataset, "_FillValue").value_or(NAN);
  const bool has_fill = !std::isnan(fill);
  ValueRun& run = elements.runs.front();
  const bool is_unsigned = dtype_kind(run.dtype) == NumberKind::kSigned && says_unsigned(dataset);
  if (!scale && !offset && !has_fill && !is_unsigned) return;
  if (field.decode == Decode::kUnsaid) {
    throw Unreadable(fmt::format(
        R"(is packed in netCDF's way, with "{}". In its field, set "decode" to "cf" for the real values, or to "raw" for the stored ones.)",
        scale      ? "scale_factor"
        : offset   ? "add_offset"
        : has_fill ? "_FillValue"
                   : "_Unsigned"));
  }
  const std::size_t bytes = dtype_size(run.dtype);
  if (is_unsigned) {
    elements.dtype = run.dtype = *dtype_of(NumberKind::kUnsigned, bytes);
    if (fill < 0) fill += std::ldexp(1, static_cast<int>(8 * bytes));
  }
  if (!scale && !offset && !has_fill) return;
  if (run.dtype == DType::kFloat32) fill = static_cast<float>(fill);  // it may be given as a double
  elements.format.packing = {true, has_fill, has_fill ? fill : 0, scale.value_or(1),
                             offset.value_or(0)};
  // Held finely enough for the arithmetic that may follow.
  const bool is_fine = field.dtype == DType::kFloat64 || field.has_arithmetic() ||
                       (bytes >= 4 && run.dtype != DType::kFloat32);
  elements.dtype = is_fine ? DType::kFloat64 : DType::kFloat32;
}

}  // namespace stoker
