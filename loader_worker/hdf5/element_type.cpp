#include "loader_worker/hdf5/element_type.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace stoker {
namespace {

// Little-endian.
Handle standard_type(DType dtype) {
  if (dtype_kind(dtype) != NumberKind::kFloat) {
    Handle type(H5Tcopy(dtype_kind(dtype) == NumberKind::kSigned ? H5T_STD_I64LE : H5T_STD_U64LE));
    H5Tset_precision(type.get(), 8 * dtype_size(dtype));
    H5Tset_size(type.get(), dtype_size(dtype));
    return type;
  }
  Handle type(H5Tcopy(dtype == DType::kFloat64 ? H5T_IEEE_F64LE : H5T_IEEE_F32LE));
  if (dtype == DType::kFloat16) {
    H5Tset_fields(type.get(), 15, 10, 5, 0, 10);
    H5Tset_size(type.get(), 2);
    H5Tset_ebias(type.get(), 15);
  }
  return type;
}

ElementFormat number_format(hid_t type) {
  static_assert(std::endian::native == std::endian::little);
  const bool is_float = H5Tget_class(type) == H5T_FLOAT;
  const NumberKind kind = is_float                         ? NumberKind::kFloat
                          : H5Tget_sign(type) == H5T_SGN_2 ? NumberKind::kSigned
                                                           : NumberKind::kUnsigned;
  const std::size_t bytes =
      std::clamp<std::size_t>(std::bit_ceil(H5Tget_size(type)), is_float ? 2 : 1, 8);
  const DType dtype = *dtype_of(kind, bytes);
  const Handle standard = standard_type(dtype);
  if (H5Tequal(type, standard.get()) > 0) return {dtype};
  H5Tset_order(standard.get(), H5T_ORDER_BE);
  if (H5Tequal(type, standard.get()) > 0) return {dtype, /*is_swapped=*/bytes > 1};
  return {dtype == DType::kFloat16 ? DType::kFloat32 : dtype, false,
          /*is_converted_by_library=*/true};
}

// h5py stores bool as this enumeration.
bool is_boolean(hid_t type) {
  signed char no = -1;
  signed char yes = -1;
  return H5Tget_size(type) == 1 && H5Tget_nmembers(type) == 2 &&
         H5Tenum_valueof(type, "FALSE", &no) >= 0 && H5Tenum_valueof(type, "TRUE", &yes) >= 0 &&
         no == 0 && yes == 1;
}

ElementType numbers(const ElementFormat& format) {
  return {std::string(dtype_name(format.dtype)), format};
}

}  // namespace

ElementType element_type_of(hid_t dataset) {
  const Handle type(H5Dget_type(dataset));
  switch (H5Tget_class(type.get())) {
    case H5T_INTEGER:
    case H5T_FLOAT: return numbers(number_format(type.get()));
    case H5T_ENUM:
      if (is_boolean(type.get())) return numbers({DType::kBool});
      return numbers(number_format(Handle(H5Tget_super(type.get())).get()));
    case H5T_STRING: return {"strings"};
    case H5T_VLEN: return {"rows of varying length"};
    case H5T_COMPOUND: return {"records"};
    case H5T_ARRAY: return {"an array type"};
    case H5T_REFERENCE: return {"references"};
    default: return {"opaque values"};
  }
}

Handle memory_type(hid_t dataset, const ElementFormat& format) {
  return format.is_converted_by_library ? standard_type(format.dtype)
                                        : Handle(H5Dget_type(dataset));
}

}  // namespace stoker
