// MATLAB's version 7.3. Its arrays keep HDF5's order of axes, which is MATLAB's reversed.
#include <fmt/format.h>

#include "loader_worker/array/grid.hpp"
#include "loader_worker/convention/described.hpp"

namespace stoker {
namespace {

bool is_set(Node& node, const char* name) {
  const std::optional<Attribute> flag = node.attribute(name);
  return flag && flag->numbers.size() == 1 && flag->numbers[0] != 0;
}

void follow_sparse(Described& described) {
  const std::optional<Attribute> rows = described.node->attribute("MATLAB_sparse");
  const std::string& path = described.path;
  if (!rows || rows->numbers.size() != 1) return;
  const std::optional<StoredValue> width = as_stored(rows->numbers[0], DType::kUInt64);
  const std::uint64_t starts =
      element_count(require_array(described.file, path + "/jc")->array()->dims);
  described.become({View::Kind::kSparse,
                    {path + "/data", path + "/ir", path + "/jc"},
                    {starts - 1, width.value_or(0)}});
}

}  // namespace

bool is_matlab_bookkeeping(const std::string& path, Node& node) {
  return path.starts_with("#refs#/") || path.starts_with("#subsystem#/") ||
         is_set(node, "MATLAB_empty") || is_set(node, "MATLAB_object_decode");
}

void follow_matlab(Described& described) {
  Node& node = *described.node;
  const std::string type = node.text_attribute("MATLAB_class");
  if (type.empty()) return;
  if (described.is_group()) return follow_sparse(described);
  if (!node.array()->needs_converting) {
    described.element = node.array()->element;
    join_complex_parts(*described.element, "real", "imag");
  }
  if (described.is_raw()) return;
  // What it stores is then its shape.
  described.is_empty = is_set(node, "MATLAB_empty");
  if (described.is_empty || !is_set(node, "MATLAB_object_decode")) return;
  throw Unreadable(fmt::format(
      "is a MATLAB {}, whose numbers only point to its values. Save it as a numeric array.", type));
}

}  // namespace stoker
