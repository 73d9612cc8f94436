#include "loader_worker/format/hdf5/types.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <memory>

#include "loader_worker/format/hdf5/record_type.hpp"

namespace stoker {
namespace {

static_assert(std::endian::native == std::endian::little);

using Kind = ElementType::Kind;
using LibraryText = std::unique_ptr<char, herr_t (*)(void*)>;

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

void require_sound(bool is_sound) {
  if (!is_sound) throw Unreadable("has a type that contradicts itself. It is damaged; restore it.");
}

void require_sound_number(hid_t type) {
  const std::size_t bits = H5Tget_precision(type);
  const std::size_t end = H5Tget_offset(type) + bits;
  require_sound(bits > 0 && end <= 8 * H5Tget_size(type) && H5Tget_size(type) <= 16);
  if (H5Tget_class(type) != H5T_FLOAT) return;
  std::size_t sign = 0;
  std::size_t exponent = 0;
  std::size_t exponent_bits = 0;
  std::size_t mantissa = 0;
  std::size_t mantissa_bits = 0;
  H5Tget_fields(type, &sign, &exponent, &exponent_bits, &mantissa, &mantissa_bits);
  require_sound(sign < end && exponent + exponent_bits <= end && mantissa + mantissa_bits <= end &&
                1 + exponent_bits + mantissa_bits <= bits && exponent_bits <= 15 &&
                H5Tget_ebias(type) > 0 && H5Tget_ebias(type) >> exponent_bits == 0);
}

struct Number {
  DType dtype = DType::kUInt8;
  bool is_swapped = false;
  bool is_unusual = false;  // libhdf5 must convert it to `dtype`
};

// Of an integer or a float.
Number number_in(hid_t type) {
  const bool is_float = H5Tget_class(type) == H5T_FLOAT;
  const bool is_signed = !is_float && H5Tget_sign(type) == H5T_SGN_2;
  const std::size_t bytes =
      std::clamp<std::size_t>(std::bit_ceil(H5Tget_size(type)), is_float ? 2 : 1, 8);
  const DType dtype = *dtype_of(is_float    ? NumberKind::kFloat
                                : is_signed ? NumberKind::kSigned
                                            : NumberKind::kUnsigned,
                                bytes);
  if (H5Tequal(type, standard_type(dtype)) > 0) return {dtype};
  if (H5Tequal(type, standard_type(dtype, H5T_ORDER_BE)) > 0) return {dtype, bytes > 1};
  require_sound_number(type);
  return {.dtype = dtype == DType::kFloat16 ? DType::kFloat32 : dtype, .is_unusual = true};
}

ElementType other_type(std::string description) {
  return {.description = std::move(description)};
}

ElementType describe_number(hid_t type) {
  const Number number = number_in(type);
  if (H5Tget_class(type) == H5T_INTEGER && H5Tget_precision(type) > 64)
    return other_type("integers of over 64 bits");
  ElementType described = number_type(number.dtype);
  described.is_swapped = number.is_swapped;
  return described;
}

ElementType describe_enumeration(hid_t type) {
  const Handle base(H5Tget_super(type));
  require_sound(H5Tget_class(base.get()) == H5T_INTEGER && H5Tget_size(type) <= 16 &&
                H5Tget_size(type) == H5Tget_size(base.get()));
  ElementType described = describe_number(base.get());
  const hid_t wide = described.dtype == DType::kUInt64 ? H5T_NATIVE_UINT64 : H5T_NATIVE_INT64;
  for (int index = 0; index < H5Tget_nmembers(type); ++index) {
    std::array<std::int64_t, 2> code{};
    H5Tget_member_value(type, index, code.data());
    H5Tconvert(base.get(), wide, 1, code.data(), nullptr, H5P_DEFAULT);
    const LibraryText name(H5Tget_member_name(type, index), H5free_memory);
    described.enumeration.push_back({code[0], name ? name.get() : ""});
  }
  std::ranges::sort(described.enumeration);
  require_sound(std::ranges::adjacent_find(described.enumeration, {}, &Category::code) ==
                described.enumeration.end());
  // h5py stores bool so.
  const bool is_boolean = H5Tget_size(type) == 1 &&
                          described.enumeration == std::vector<Category>{{0, "FALSE"}, {1, "TRUE"}};
  return is_boolean ? number_type(DType::kBool) : described;
}

// PyTables stores bool as one of these: a byte, of which newer versions declare one bit.
ElementType describe_bit_field(hid_t type) {
  const auto dtype = dtype_of(NumberKind::kUnsigned, H5Tget_size(type));
  const bool is_one_bit =
      H5Tget_size(type) == 1 && H5Tget_precision(type) == 1 && H5Tget_offset(type) == 0;
  if (!dtype || (H5Tget_precision(type) != 8 * H5Tget_size(type) && !is_one_bit))
    return other_type("bit fields");
  ElementType described = number_type(*dtype);
  described.is_swapped = H5Tget_size(type) > 1 && H5Tget_order(type) == H5T_ORDER_BE;
  return described;
}

// h5py tags NumPy's times so.
ElementType describe_opaque(hid_t type) {
  const LibraryText stored(H5Tget_tag(type), H5free_memory);
  const std::string tag = stored ? stored.get() : "";
  const bool is_date = tag.starts_with("NUMPY:<M8");
  if (H5Tget_size(type) != 8 || (!is_date && !tag.starts_with("NUMPY:<m8")))
    return other_type(kOpaque);
  ElementType described = number_type(DType::kInt64);
  described.time_unit = (is_date ? "datetime64" : "timedelta64") + tag.substr(tag.find('8') + 1);
  return described;
}

ElementType describe_string(hid_t type) {
  const H5T_str_t padding = H5Tget_strpad(type);
  require_sound(padding <= H5T_STR_SPACEPAD && H5Tget_cset(type) <= H5T_CSET_UTF8);
  return {.kind = Kind::kText,
          .text = H5Tis_variable_str(type) > 0  ? Text::kPointer
                  : padding == H5T_STR_SPACEPAD ? Text::kSpacePadded
                  : padding == H5T_STR_NULLPAD  ? Text::kNulPadded
                                                : Text::kEndsAtNul};
}

ElementType describe_record(hid_t type) {
  ElementType record{.kind = Kind::kRecord, .bytes = H5Tget_size(type)};
  for (const Member& member : members_of(type)) {
    ElementType& described = record.members.emplace_back(describe_type(member.type.get()));
    described.name = member.name;
    described.offset = member.offset;
    require_sound(member.offset <= record.bytes && described.bytes <= record.bytes - member.offset);
  }
  join_complex_parts(record, "r", "i");  // h5py's and PyTables's
  return record;
}

#if H5_VERSION_GE(2, 0, 0)
ElementType describe_complex(hid_t type) {
  const Handle base(H5Tget_super(type));
  const ElementType part = describe_type(base.get());
  require_sound(H5Tget_size(type) == 2 * part.bytes);
  if (needs_converting(base.get())) return other_type("complex numbers of an unusual precision");
  return complex_of(part);
}
#endif

std::vector<hsize_t> dims_of_array(hid_t type) {
  std::array<hsize_t, H5S_MAX_RANK> dims{};
  const int rank = std::max(H5Tget_array_dims2(type, dims.data()), 0);
  return {dims.begin(), dims.begin() + rank};
}

ElementType describe_array(hid_t type) {
  const std::vector<hsize_t> dims = dims_of_array(type);
  ElementType array =
      array_of(describe_type(Handle(H5Tget_super(type)).get()), {dims.begin(), dims.end()});
  require_sound(array.bytes == H5Tget_size(type));
  return array;
}

ElementType describe_list(hid_t type) {
  const Handle item(H5Tget_super(type));
  return {.kind = Kind::kRagged,
          .item = {needs_converting(item.get()) ? other_type("values that need converting")
                                                : describe_type(item.get())}};
}

ElementType describe_class(hid_t type) {
  switch (H5Tget_class(type)) {
    case H5T_INTEGER:
    case H5T_FLOAT: return describe_number(type);
    case H5T_ENUM: return describe_enumeration(type);
    case H5T_BITFIELD: return describe_bit_field(type);
    case H5T_OPAQUE: return describe_opaque(type);
    case H5T_STRING: return describe_string(type);
    case H5T_COMPOUND: return describe_record(type);
    case H5T_ARRAY: return describe_array(type);
    case H5T_VLEN: return describe_list(type);
    case H5T_REFERENCE: return other_type("references");
#if H5_VERSION_GE(2, 0, 0)
    case H5T_COMPLEX: return describe_complex(type);
#endif
    default: return other_type(kOpaque);
  }
}

bool has_unusual_numbers(hid_t type) {
  switch (H5Tget_class(type)) {
    case H5T_INTEGER:
    case H5T_FLOAT: return number_in(type).is_unusual;
    case H5T_ENUM:
    case H5T_ARRAY: return has_unusual_numbers(Handle(H5Tget_super(type)).get());
    default:
      return std::ranges::any_of(members_of(type), [](const Member& member) {
        return has_unusual_numbers(member.type.get());
      });
  }
}

}  // namespace

ElementType describe_type(hid_t type) {
  ElementType described = describe_class(type);
  described.bytes = H5Tget_size(type);
  return described;
}

bool needs_converting(hid_t type) {
  return has_pointers(type) || has_unusual_numbers(type);
}

Handle memory_type(hid_t type, Reading reading) {
  if (reading == Reading::kStored) return Handle(H5Tcopy(type));
  if (H5Tget_class(type) == H5T_COMPOUND) {
    std::vector<Member> members = members_of(type);
    for (Member& member : members) member.type = memory_type(member.type.get(), reading);
    std::erase_if(members, [](const Member& member) { return !member.type; });
    return members.empty() ? Handle() : record_of(members);
  }
  const ElementType described = describe_type(type);
  if (described.kind != (reading == Reading::kText ? Kind::kText : Kind::kNumbers)) return {};
  if (!has_unusual_numbers(type)) return Handle(H5Tcopy(type));
  if (H5Tget_class(type) != H5T_ARRAY) return Handle(H5Tcopy(standard_type(described.dtype)));
  const std::vector<hsize_t> dims = dims_of_array(type);
  return Handle(H5Tarray_create2(memory_type(Handle(H5Tget_super(type)).get(), reading).get(),
                                 dims.size(), dims.data()));
}

void reclaim(hid_t type, hid_t space, void* elements) {
#if H5_VERSION_GE(1, 12, 0)
  H5Treclaim(type, space, H5P_DEFAULT, elements);
#else
  H5Dvlen_reclaim(type, space, H5P_DEFAULT, elements);
#endif
}

}  // namespace stoker
