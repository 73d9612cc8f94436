#include "loader_worker/convention/cf.hpp"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace stoker {
namespace {

class Unpacker {
 public:
  Unpacker(Node& node, DType dtype, const SurveyedField& field)
      : node_(node), dtype_(dtype), field_(field), result_{dtype, dtype, dtype} {}

  Unpacking unpack() {
    if (dtype_kind(dtype_) == NumberKind::kSigned &&
        strcasecmp(node_.text_attribute("_Unsigned").c_str(), "true") == 0) {
      result_.stored = *dtype_of(NumberKind::kUnsigned, dtype_size(dtype_));
    }
    read_scaling();
    const bool has_own_fill = read_fill_value();
    if (result_.stored != dtype_) note("_Unsigned");
    const bool was_always_unpacked = result_.packing.scales || !result_.gaps.empty();
    if (!field_.keys.is_of_first_edition) read_other_gaps();
    if (field_.keys.decode == Decode::kUnsaid && telling_ != nullptr) {
      throw Unreadable(fmt::format(
          R"(is packed in netCDF's way, with "{}". In its field, set "decode" to "cf" for the real values, or to "raw" for the stored ones.)",
          telling_));
    }
    Packing& packing = result_.packing;
    const bool is_declared =
        packing.scales || packing.least || packing.most || !result_.gaps.empty();
    if (!has_own_fill && masks_default_fill())
      result_.gaps.push_back(*as_stored(*default_fill(dtype_), dtype_));
    // xarray stores NaT so, and says nothing of it.
    if (result_.stored == DType::kInt64 && !field_.keys.is_of_first_edition &&
        node_.text_attribute("units").find(" since ") != std::string::npos) {
      result_.gaps.push_back(*as_stored(std::numeric_limits<std::int64_t>::min(), dtype_));
    }
    packing.is_used = is_declared || !result_.gaps.empty();
    // Among unsigned integers, another value than the signed default would have to mark its gaps.
    choose_types(is_declared || (packing.is_used && result_.stored != dtype_), was_always_unpacked);
    return result_;
  }

 private:
  void note(const char* attribute) {
    if (telling_ == nullptr) telling_ = attribute;
  }

  std::optional<Attribute> one_number(const char* name) const {
    std::optional<Attribute> attribute = node_.attribute(name);
    if (!attribute || attribute->numbers.size() == 1) return attribute;
    throw Unreadable(fmt::format(R"(has an attribute "{}" that is not {}. Set "decode" to "raw".)",
                                 name, attribute->texts.size() == 1 ? "a number" : "one value"));
  }

  // netCDF4 passes over an attribute that the variable's type can't hold exactly.
  std::vector<StoredValue> exact_values(const char* name) const {
    std::vector<StoredValue> values;
    for (const long double number : node_.attribute(name).value_or(Attribute{}).numbers) {
      const std::optional<StoredValue> value = as_stored(number, dtype_);
      if (!value) return {};
      if (!std::isnan(number)) values.push_back(*value);  // else it is what it stands for
    }
    return values;
  }

  void read_scaling() {
    const std::optional<Attribute> scale = one_number("scale_factor");
    const std::optional<Attribute> offset = one_number("add_offset");
    if (!scale && !offset) return;
    note(scale ? "scale_factor" : "add_offset");
    Packing& packing = result_.packing;
    if (scale) packing.scale = static_cast<double>(scale->numbers[0]);
    if (offset) packing.offset = static_cast<double>(offset->numbers[0]);
    if (!std::isfinite(packing.scale) || !std::isfinite(packing.offset)) {
      throw Unreadable(
          R"(has a "scale_factor" or "add_offset" that is not finite. Set "decode" to "raw".)");
    }
    packing.scales = true;
    has_fine_offset_ = packing.offset != 0 && offset->dtype != DType::kFloat32;
  }

  // Other writers than netCDF may give it in another type.
  bool read_fill_value() {
    const std::optional<Attribute> attribute = one_number("_FillValue");
    if (!attribute) return false;
    long double fill = attribute->numbers[0];
    if (std::isnan(fill)) return dtype_kind(dtype_) == NumberKind::kFloat;
    note("_FillValue");
    if (dtype_ == DType::kFloat32) fill = static_cast<float>(fill);
    const std::optional<StoredValue> value = as_stored(fill, fill < 0 ? dtype_ : result_.stored);
    if (value) result_.gaps.push_back(*value);
    return value.has_value();
  }

  void read_other_gaps() {
    for (const StoredValue gap : exact_values("missing_value")) {
      result_.gaps.push_back(gap);
      note("missing_value");
    }
    const auto read_bound = [&](const char* name, std::optional<StoredValue>& bound) {
      const std::vector<StoredValue> values = exact_values(name);
      if (values.size() != 1) return;
      bound = values[0];
      note(name);
    };
    if (const std::vector<StoredValue> range = exact_values("valid_range"); range.size() == 2) {
      result_.packing.least = range[0];
      result_.packing.most = range[1];
      note("valid_range");
    } else {
      read_bound("valid_min", result_.packing.least);
      read_bound("valid_max", result_.packing.most);
    }
  }

  // Unasked, only where no real value would ever be that one.
  bool masks_default_fill() const {
    if (!default_fill(dtype_) || field_.keys.is_of_first_edition) return false;
    if (field_.keys.decode == Decode::kUnsaid)
      return dtype_size(dtype_) >= 4 && is_netcdf_variable(node_);
    return dtype_size(dtype_) > 1;  // bytes have no value to spare
  }

  // Whether neighbouring stored values stay well apart as float32.
  bool fits_float32() const {
    const Packing& packing = result_.packing;
    const DType stored = result_.stored;
    if (dtype_kind(stored) == NumberKind::kFloat)
      return stored != DType::kFloat64 && !has_fine_offset_;
    if (dtype_size(stored) > 2) return false;
    const double step = std::abs(packing.scale);
    const double largest =
        std::abs(packing.offset) + step * (dtype_size(stored) == 1 ? 0x1p8 : 0x1p16);
    return step == 0 || (largest <= 0x1p23 * step && largest < 1e38 && step > 1e-37);
  }

  void choose_types(bool is_declared, bool was_always_unpacked) {
    const DType stored = result_.stored;
    result_.held = result_.usual = stored;
    if (!result_.packing.is_used) return;
    const bool is_float = dtype_kind(stored) == NumberKind::kFloat;
    const bool is_first = field_.keys.is_of_first_edition;
    const DType real = is_first || fits_float32() ? DType::kFloat32 : DType::kFloat64;
    // A float would be a surprise where nothing speaks of gaps, and can't hold all of 64 bits.
    if (!is_float && !is_first &&
        (!is_declared || (dtype_size(stored) == 8 && !result_.packing.scales))) {
      if (field_.keys.decode == Decode::kCf && (is_declared || is_netcdf_variable(node_)))
        result_.usual = real;
      return;
    }
    if (!is_declared) return;
    // Held finely enough for what follows.
    const bool is_fine = (field_.wants_doubles && was_always_unpacked) ||
                         (field_.wants_integers && result_.packing.scales && !is_first) ||
                         (dtype_size(stored) >= 4 && stored != DType::kFloat32);
    result_.usual = real;
    result_.held = is_fine ? DType::kFloat64 : real;
  }

  Node& node_;
  DType dtype_;
  const SurveyedField& field_;
  Unpacking result_;
  const char* telling_ = nullptr;  // the first attribute that calls for "decode"
  bool has_fine_offset_ = false;
};

}  // namespace

Unpacking unpacking_of(Node& node, DType dtype, const SurveyedField& field) {
  if (field.keys.decode == Decode::kRaw || dtype == DType::kBool) return {dtype, dtype, dtype};
  return Unpacker(node, dtype, field).unpack();
}

bool is_netcdf_variable(Node& node) {
  const ArrayFacts& facts = *node.array();
  const bool has_default_fill = facts.fill_value && facts.element.bytes > 1 &&
                                facts.fill_value == default_fill(facts.element.dtype);
  return node.attribute("_Netcdf4Coordinates") || node.attribute("_Netcdf4Dimid") ||
         (has_default_fill && node.attribute("DIMENSION_LIST"));
}

}  // namespace stoker
