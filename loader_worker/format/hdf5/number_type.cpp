#include "loader_worker/format/hdf5/number_type.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <map>

#include "loader_worker/format/hdf5/record_type.hpp"

namespace stoker {
namespace {

static_assert(std::endian::native == std::endian::little);

Handle make_standard_type(DType dtype, H5T_order_t order) {
  const bool is_float = dtype_kind(dtype) == NumberKind::kFloat;
  Handle type(H5Tcopy(
      is_float ? (dtype == DType::kFloat64 ? H5T_IEEE_F64LE : H5T_IEEE_F32LE)
               : (dtype_kind(dtype) == NumberKind::kSigned ? H5T_STD_I64LE : H5T_STD_U64LE)));
  if (!is_float) H5Tset_precision(type.get(), 8 * dtype_size(dtype));
  if (dtype == DType::kFloat16) H5Tset_fields(type.get(), 15, 10, 5, 0, 10);
  H5Tset_size(type.get(), dtype_size(dtype));
  if (dtype == DType::kFloat16) H5Tset_ebias(type.get(), 15);
  H5Tset_order(type.get(), order);
  return type;
}

// Kept for good: a file may have 100,000 datasets to compare with them.
hid_t standard_type(DType dtype, H5T_order_t order = H5T_ORDER_LE) {
  static auto& types = *new std::map<std::pair<DType, H5T_order_t>, Handle>;
  Handle& type = types[{dtype, order}];
  if (!type) type = make_standard_type(dtype, order);
  return type.get();
}

Numbers one_number(hid_t type) {
  const bool is_float = H5Tget_class(type) == H5T_FLOAT;
  const bool is_signed = !is_float && H5Tget_sign(type) == H5T_SGN_2;
  const std::size_t bytes =
      std::clamp<std::size_t>(std::bit_ceil(H5Tget_size(type)), is_float ? 2 : 1, 8);
  const DType dtype = *dtype_of(is_float    ? NumberKind::kFloat
                                : is_signed ? NumberKind::kSigned
                                            : NumberKind::kUnsigned,
                                bytes);
  if (H5Tequal(type, standard_type(dtype)) > 0) return {dtype};
  if (H5Tequal(type, standard_type(dtype, H5T_ORDER_BE)) > 0)
    return {.dtype = dtype, .is_swapped = bytes > 1};
  return {.dtype = dtype == DType::kFloat16 ? DType::kFloat32 : dtype, .is_unusual = true};
}

// h5py stores bool as this enumeration.
bool is_boolean(hid_t type) {
  signed char no = -1;
  signed char yes = -1;
  return H5Tget_size(type) == 1 && H5Tget_nmembers(type) == 2 &&
         H5Tenum_valueof(type, "FALSE", &no) >= 0 && H5Tenum_valueof(type, "TRUE", &yes) >= 0 &&
         no == 0 && yes == 1;
}

// PyTables stores bool as one of these.
std::optional<Numbers> bit_field(hid_t type) {
  const auto dtype = dtype_of(NumberKind::kUnsigned, H5Tget_size(type));
  if (!dtype || H5Tget_precision(type) != 8 * H5Tget_size(type)) return std::nullopt;
  return Numbers{.dtype = *dtype,
                 .is_swapped = H5Tget_size(type) > 1 && H5Tget_order(type) == H5T_ORDER_BE};
}

// h5py's and PyTables's.
std::optional<Numbers> complex_number(hid_t type) {
  if (H5Tget_nmembers(type) != 2) return std::nullopt;
  const std::vector<Member> parts = members_of(type);
  const hid_t real = parts[0].type.get();
  if (parts[0].name != "r" || parts[1].name != "i" || H5Tget_class(real) != H5T_FLOAT ||
      H5Tequal(real, parts[1].type.get()) <= 0 || parts[0].offset != 0 ||
      parts[1].offset != H5Tget_size(real) || H5Tget_size(real) < sizeof(float)) {
    return std::nullopt;
  }
  Numbers numbers = one_number(real);
  numbers.shape = {2};
  numbers.is_complex = true;
  numbers.is_unusual |= H5Tget_size(type) != 2 * H5Tget_size(real);
  return numbers;
}

std::optional<Numbers> array_of_numbers(hid_t type) {
  std::optional<Numbers> numbers = numbers_in(Handle(H5Tget_super(type)).get());
  std::array<hsize_t, H5S_MAX_RANK> dims{};
  const int rank = std::max(H5Tget_array_dims2(type, dims.data()), 0);
  if (numbers) numbers->shape.insert(numbers->shape.begin(), dims.begin(), dims.begin() + rank);
  return numbers;
}

}  // namespace

std::optional<Numbers> numbers_in(hid_t type) {
  switch (H5Tget_class(type)) {
    case H5T_INTEGER:
    case H5T_FLOAT: return one_number(type);
    case H5T_ENUM:
      return is_boolean(type) ? Numbers{DType::kBool}
                              : one_number(Handle(H5Tget_super(type)).get());
    case H5T_BITFIELD: return bit_field(type);
    case H5T_COMPOUND: return complex_number(type);
    case H5T_ARRAY: return array_of_numbers(type);
    default: return std::nullopt;
  }
}

Handle native_type(const Numbers& numbers) {
  Handle type(H5Tcopy(standard_type(numbers.dtype)));
  std::vector<hsize_t> dims(numbers.shape.begin(), numbers.shape.end());
  if (numbers.is_complex) {
    Handle pair(H5Tcreate(H5T_COMPOUND, 2 * dtype_size(numbers.dtype)));
    H5Tinsert(pair.get(), "r", 0, type.get());
    H5Tinsert(pair.get(), "i", dtype_size(numbers.dtype), type.get());
    type = std::move(pair);
    dims.pop_back();
  }
  return dims.empty() ? std::move(type)
                      : Handle(H5Tarray_create2(type.get(), dims.size(), dims.data()));
}

}  // namespace stoker
