// AnnData's files of every version, and 10x Genomics' matrices.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "common/text.hpp"
#include "loader_worker/array/grid.hpp"
#include "loader_worker/convention/described.hpp"

namespace stoker {
namespace {

std::string encoding_of(Node& node) {
  const std::string old_format = node.text_attribute("h5sparse_format");
  return old_format.empty() ? node.text_attribute("encoding-type") : old_format + "_matrix";
}

// Before 0.7 a data frame was an array of records.
Labels index_of(const File& file, const std::string& frame) {
  std::unique_ptr<Node> node = file.find(frame);
  if (!node) return {};
  if (const ArrayFacts* facts = node->array()) {
    if (!find_member(facts->element, "index")) return {};
    return {.node = std::move(node), .member = "index", .are_names = true};
  }
  const std::string name = node->text_attribute("_index");
  if (name.empty()) return {};
  node = require_node(file, join_path(frame, name));
  if (node->array() != nullptr) return {.node = std::move(node), .are_names = true};
  const std::string group = join_path(frame, name);
  if (encoding_of(*node) != "categorical")
    return {.node = require_array(file, group + "/values"), .are_names = true};
  return {.node = require_array(file, group + "/codes"),
          .are_names = true,
          .categories = require_array(file, group + "/categories")};
}

void label_axes(Described& described) {
  const auto label = [&](std::size_t axis, const std::string& root, const char* frame) {
    Labels index = index_of(described.file, join_path(root, frame));
    if (index.are_names) described.labels[axis] = std::move(index);
  };
  const std::string name = last_name_of(described.path);
  const std::string parent = parent_of(described.path);
  const std::string family = last_name_of(parent);
  const std::string root = parent_of(parent);
  if (name == "X" || name == "raw.X") {
    label(0, family == "raw" ? root : parent, "obs");
    label(1, parent, name == "X" ? "var" : "raw.var");
  } else if (family == "layers") {
    label(0, root, "obs");
    label(1, root, "var");
  } else {
    // A frame in "obsm" lies one deeper, and a categorical's codes one more.
    for (std::string path = described.path; !path.empty(); path = parent_of(path)) {
      const std::string part = last_name_of(path);
      for (const std::string frame : {"obs", "var"}) {
        if (part == frame || part == frame + "m" || part == frame + "p")
          return label(0, parent_of(path), frame.c_str());
      }
    }
  }
}

Shape two_extents(const std::vector<long double>& numbers) {
  Shape shape;
  for (const long double number : numbers) {
    if (const auto extent = as_stored(number, DType::kUInt64)) shape.push_back(*extent);
  }
  if (numbers.size() == 2 && shape.size() == 2) return shape;
  throw Unreadable("is a sparse matrix without a shape. Write it again.");
}

void become_sparse(Described& described, View::Kind kind, const Shape& compressed_first) {
  const std::string& path = described.path;
  described.become(
      {kind,
       {join_path(path, "data"), join_path(path, "indices"), join_path(path, "indptr")},
       compressed_first});
}

// It has a column for each cell, which makes a row here, as in Scanpy.
void follow_10x(Described& described) {
  const auto child = [&](const char* name) {
    return described.file.find(join_path(described.path, name));
  };
  if (!child("indptr")) return;
  std::unique_ptr<Node> barcodes = child("barcodes");
  if (!barcodes) {
    throw Unreadable(
        "is a sparse matrix, but neither AnnData's nor 10x's. Store it dense; with gzip it stays "
        "small.");
  }
  const bool is_version_3 = child("features") != nullptr;
  described.labels[0] = {.node = std::move(barcodes), .are_names = true};
  described.labels[1] = {.node = child(is_version_3 ? "features/id" : "genes"),
                         .are_names = true,
                         .aliases = child(is_version_3 ? "features/name" : "gene_names")};
  std::vector<long double> extents;
  for (const std::string& extent :
       read_names(*require_array(described.file, join_path(described.path, "shape")))) {
    extents.insert(extents.begin(), std::strtold(extent.c_str(), nullptr));
  }
  become_sparse(described, View::Kind::kSparse, two_extents(extents));
}

void follow_encoding(Described& described);

void follow_frame(Described& described) {
  const std::string frame = described.path;
  described.labels[0] = index_of(described.file, frame);
  std::vector<std::string> names = std::exchange(described.members, {});
  if (!names.empty() && !std::exchange(described.stacks_members, false)) {
    described.move_to(join_path(frame, names.front()));
    return follow_encoding(described);
  }
  if (names.empty()) {
    names = described.field.column_names;
    described.has_chosen_columns = !names.empty();
  }
  if (names.empty()) {
    names = described.node->attribute("column-order").value_or(Attribute{}).texts;
    described.labels[1] = {.names = names, .are_names = true};
  }
  if (names.empty()) throw Unreadable("is a data frame without columns. Leave it out.");
  View view{View::Kind::kColumns};
  for (const std::string& name : names) {
    const std::unique_ptr<Node> column = require_node(described.file, join_path(frame, name));
    const std::string encoding = encoding_of(*column);
    if (column->array() != nullptr
            ? column->array()->element.kind != ElementType::Kind::kNumbers ||
                  column->attribute("categories")
            : encoding != "nullable-integer" && encoding != "nullable-boolean") {
      throw Unreadable(fmt::format(
          R"(has a column "{}" of names, which can't be stacked. Make "{}" a field of its own, and list the others in "columns".)",
          name, join_path(frame, name)));
    }
    view.paths.push_back(join_path(frame, name));
    view.numbers.push_back(0);
  }
  described.become(std::move(view));
}

// Codes that are named directly, or that earlier versions stored in a column's place.
void find_categories(Described& described) {
  const File& file = described.file;
  const std::string name = last_name_of(described.path);
  const std::string parent = parent_of(described.path);
  std::unique_ptr<Node> categories;
  if (name == "codes" && encoding_of(*require_node(file, parent)) == "categorical") {
    categories = require_array(file, join_path(parent, "categories"));
  } else if (described.node->attribute("categories")) {
    categories = file.find(join_path(parent, "__categories/" + name));
  } else if ((name == "obs" || name == "var") && described.members.size() == 1) {
    categories = file.find(join_path(parent, "uns/" + described.members[0] + "_categories"));
  }
  if (categories)
    described.take_categories(*categories, "",
                              described.is_column_by_path ? Naming::kSorted : Naming::kInOrder);
}

void follow_encoding(Described& described) {
  if (!described.is_group()) return find_categories(described);
  const std::string encoding = encoding_of(*described.node);
  const std::string path = described.path;
  if (encoding == "categorical") {
    std::string names = path + "/categories";
    if (require_node(described.file, names)->array() == nullptr) names += "/values";
    described.take_categories(*require_array(described.file, names), "", Naming::kSorted);
    described.move_to(path + "/codes");
  } else if (encoding == "nullable-string-array") {
    described.move_to(path + "/values");  // where there is none, it is empty
  } else if (encoding.starts_with("nullable-")) {
    described.become({View::Kind::kNullable, {path + "/values", path + "/mask"}});
  } else if (encoding == "csr_matrix" || encoding == "csc_matrix") {
    std::optional<Attribute> said = described.node->attribute("shape");
    if (!said) said = described.node->attribute("h5sparse_shape");
    const Shape shape = two_extents(said.value_or(Attribute{}).numbers);
    encoding == "csr_matrix"
        ? become_sparse(described, View::Kind::kSparse, shape)
        : become_sparse(described, View::Kind::kSparseByColumn, {shape[1], shape[0]});
  } else if (encoding == "dataframe" || described.node->attribute("_index")) {
    follow_frame(described);
  } else {
    follow_10x(described);
  }
}

}  // namespace

void follow_anndata(Described& described) {
  if (described.view.kind != View::Kind::kNone) return;
  label_axes(described);
  follow_encoding(described);
}

}  // namespace stoker
