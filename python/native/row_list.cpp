#include "python/native/row_list.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <nlohmann/json.hpp>

#include "common/spec/stream_spec.hpp"

namespace stoker {
namespace {

namespace nb = nanobind;
using Block = nb::ndarray<const std::uint64_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

void make_list(ListedRows* self, std::size_t blocks, const nb::callable& block_at,
               std::optional<std::uint64_t> mask_rows, const std::string& keys) {
  const Json json = parse_json_text(keys, "the arguments");
  Block block;
  const RowNumbers numbers{blocks, [&](std::size_t index) {
                             block = nb::cast<Block>(block_at(index));
                             return std::span(block.data(), block.size());
                           }};
  new (self)
      ListedRows(list_rows(numbers, "rows", derive_stream_spec({}, {json, ""}).memory_bytes));
  self->mask_rows = mask_rows;
}

nb::list as_list(const ListedRows& listed) {
  nb::list rows;
  for (const RowRange run : listed.rows) {
    for (std::uint64_t row = run.first; row < run.end; ++row) rows.append(row);
  }
  return rows;
}

// Pickles hold each run's distance from the one before and its length, in LEB128.
nb::bytes encode_runs(const ListedRows& listed) {
  std::string bytes;
  std::uint64_t end = 0;
  for (const RowRange run : listed.rows) {
    for (std::uint64_t number : {run.first - end, run.size()}) {
      for (; number >= 0x80; number >>= 7) bytes.push_back(static_cast<char>(number | 0x80));
      bytes.push_back(static_cast<char>(number));
    }
    end = run.end;
  }
  return nb::bytes(bytes.data(), bytes.size());
}

void decode_runs(ListedRows* self, const nb::bytes& encoded) {
  std::string_view bytes(encoded.c_str(), encoded.size());
  const auto take_number = [&] {
    std::uint64_t number = 0;
    for (unsigned shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
      const auto byte = static_cast<std::uint8_t>(bytes.front());
      bytes.remove_prefix(1);
      number |= std::uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return number;
    }
    throw nb::value_error("the pickle of a Loader's rows is damaged");
  };
  RowSet::Builder rows;
  for (std::uint64_t end = 0; !bytes.empty();) {
    const std::uint64_t first = end + take_number();
    end = first + take_number();
    rows.add({first, end});
  }
  new (self) ListedRows{std::move(rows).finish()};
}

}  // namespace

void define_row_list(nb::module_& module) {
  nb::class_<ListedRows>(module, "Rows")
      .def("__init__", make_list, nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def_ro("was_sorted", &ListedRows::was_sorted)
      .def("tolist", as_list)
      .def("__init__", decode_runs)
      .def("__reduce__", [](const ListedRows& self) {
        return nb::make_tuple(nb::type<ListedRows>(), nb::make_tuple(encode_runs(self)));
      });
}

}  // namespace stoker
