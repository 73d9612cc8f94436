// DataFrame.to_hdf. Either format keeps the columns of one type together, in a block.
#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "loader_worker/array/grid.hpp"
#include "loader_worker/convention/described.hpp"
#include "loader_worker/convention/pickled_list.hpp"

namespace stoker {
namespace {

// Such as "datetime64[ns]", without a time zone; or nothing.
std::string time_unit_in(const std::string& type) {
  if (!type.starts_with("datetime64") && !type.starts_with("timedelta64")) return "";
  if (type.find('[') == std::string::npos) return type + "[ns]";
  return type.substr(0, type.find_first_of(",]")) + "]";
}

// An empty array is stored as one value and its real shape.
bool is_empty(Node& node) {
  return node.attribute("shape") && node.attribute("value_type");
}

bool is_pickled(Node& node) {
  return node.text_attribute("PSEUDOATOM") == "object";
}

[[noreturn]] void refuse_unreadable_names() {
  throw Unreadable(
      R"(has columns whose names are pickled objects. Make all its names plain strings, or list others in "columns".)");
}

// The columns that the field asks for, or none for all.
std::vector<std::string> take_wanted_columns(Described& described) {
  if (!described.members.empty()) return described.members;
  described.stacks_members = true;
  described.has_chosen_columns = !described.field.column_names.empty();
  return described.field.column_names;
}

[[noreturn]] void refuse_twins(const std::string& name) {
  throw Unreadable(fmt::format(R"(has several columns "{}". Make their names unique.)", name));
}

// --- format="fixed"

// The levels of a MultiIndex are joined by slashes.
std::vector<std::string> names_of(const File& file, const std::string& frame,
                                  const std::string& key) {
  const std::string path = join_path(frame, key);
  if (const auto plain = file.find(path))
    return is_empty(*plain) || is_pickled(*plain) ? std::vector<std::string>() : read_names(*plain);
  std::vector<std::string> names;
  for (int level = 0; const auto codes = file.find(fmt::format("{}_label{}", path, level));
       ++level) {
    const auto values = read_names(*require_array(file, fmt::format("{}_level{}", path, level)));
    const std::vector<std::string> places = read_names(*codes);
    names.resize(places.size());
    for (std::size_t index = 0; index < names.size(); ++index) {
      const std::size_t place = std::strtoull(places[index].c_str(), nullptr, 10);
      names[index] += (level > 0 ? "/" : "") + (place < values.size() ? values[place] : "");
    }
  }
  return names;
}

std::optional<TimeScale> time_in(Node& node, const std::string& attribute) {
  return parse_numpy_time(time_unit_in(node.text_attribute(attribute)));
}

void label_rows(Described& described, const std::string& index) {
  const File& file = described.file;
  Labels& labels = described.labels[0] = {.node = file.find(index)};
  if (labels.node) labels.time = time_in(*labels.node, "kind");
  for (int number = 0; auto codes = file.find(fmt::format("{}_label{}", index, number)); ++number) {
    Labels level{.node = std::move(codes),
                 .categories = require_array(file, fmt::format("{}_level{}", index, number))};
    level.time = time_in(*level.categories, "kind");
    (number == 0 ? labels : labels.further_levels.emplace_back()) = std::move(level);
  }
}

void follow_values(Described& described) {
  described.is_empty = !described.is_raw() && is_empty(*described.node);
  described.time_unit = time_unit_in(described.node->text_attribute("value_type"));
  if (!is_pickled(*described.node)) return;
  throw Unreadable(R"(holds pickled Python objects. Write it with format="table".)");
}

void follow_block(Described& described) {
  const std::string frame = parent_of(described.path);
  const std::string name = last_name_of(described.path);
  follow_values(described);
  label_rows(described, join_path(frame, "axis1"));
  described.labels[1] = {
      .names = names_of(described.file, frame, name.substr(0, name.find('_')) + "_items"),
      .are_names = true};
}

void follow_fixed_frame(Described& described) {
  const File& file = described.file;
  const std::string frame = described.path;
  std::unordered_multimap<std::string, std::pair<std::string, std::uint64_t>> places;
  for (int block = 0; file.find(join_path(frame, fmt::format("block{}_values", block))); ++block) {
    std::uint64_t place = 0;
    for (const std::string& name : names_of(file, frame, fmt::format("block{}_items", block)))
      places.insert({name, {join_path(frame, fmt::format("block{}_values", block)), place++}});
  }
  const std::vector<std::string> all = names_of(file, frame, "axis0");
  std::vector<std::string> names = take_wanted_columns(described);
  if (names.empty()) described.labels[1] = {.names = names = all, .are_names = true};
  if (names.empty()) refuse_unreadable_names();
  View view{described.stacks_members ? View::Kind::kColumns : View::Kind::kColumn};
  described.members.clear();
  described.stacks_members = false;
  for (const std::string& name : names) {
    if (places.count(name) > 1) refuse_twins(name);
    if (!places.contains(name) && all.empty()) refuse_unreadable_names();
    if (!places.contains(name)) refuse_unknown("column", name, all);
    const auto& [block, place] = places.find(name)->second;
    if (view.paths.empty() || view.paths.back() != block) {
      const std::string earlier_unit = described.time_unit;
      described.move_to(block);
      try {
        follow_values(described);
      } catch (const Unreadable& refusal) {
        throw Unreadable(fmt::format(R"(has a column "{}" that {})", name, refusal.what()));
      }
      if (!view.paths.empty() && earlier_unit != described.time_unit) {
        throw Unreadable(fmt::format(
            R"(has "{}" and "{}", of which one holds times. List the others in "columns", and make that a field of its own.)",
            names.front(), name));
      }
    }
    view.paths.push_back(block);
    view.numbers.push_back(place);
  }
  if (described.is_empty) return;
  label_rows(described, join_path(frame, "axis1"));
  // Neighbours in one block need no view, so they are read directly.
  const Shape& dims = described.node->array()->dims;
  if (view.kind == View::Kind::kColumns && dims.size() == 2 && dims[1] == names.size() &&
      std::ranges::count(view.paths, view.paths[0]) == std::ssize(names) &&
      std::ranges::adjacent_find(view.numbers, std::greater_equal()) == view.numbers.end()) {
    return;
  }
  described.path = frame;
  described.become(std::move(view));
}

// --- format="table"

struct TableColumn {
  ElementType type;
  std::string block;
};

// None if their names can't be read.
std::vector<TableColumn> columns_in(Node& table, const ElementType& block) {
  const std::string type = table.text_attribute(block.name + "_dtype");
  const auto names = unpickle_names(table.text_attribute(block.name + "_kind"));
  std::vector<TableColumn> columns;
  if (!names || names->size() != element_count(block.shape) / (block.is_complex ? 2 : 1))
    return columns;
  for (const std::string& name : *names) {
    ElementType column = block;
    column.name = name;
    column.shape = block.is_complex ? Shape{2} : Shape{};
    column.bytes = block.bytes / names->size();
    column.offset += columns.size() * column.bytes;
    column.time_unit = time_unit_in(type);
    columns.push_back({std::move(column), block.name});
  }
  return columns;
}

// `use` is what the names of a categorical column do.
void choose_table_columns(Described& described, const std::vector<TableColumn>& columns,
                          Naming use) {
  const std::string frame = parent_of(described.path);
  ElementType record{.kind = ElementType::Kind::kRecord,
                     .bytes = described.node->array()->element.bytes};
  std::unordered_map<std::string, const TableColumn*> by_name;
  for (const TableColumn& column : columns) {
    record.members.push_back(column.type);
    const auto [known, is_new] = by_name.try_emplace(column.type.name, &column);
    if (!is_new) known->second = nullptr;
  }
  described.element = std::move(record);
  for (const std::string& name : described.members) {
    if (!by_name.contains(name))
      refuse_unknown("column", name, member_names(*described.element, true));
    if (by_name[name] == nullptr) refuse_twins(name);
    const std::string& block = by_name[name]->block;
    if (const std::string own = described.node->text_attribute(block + "_nan_rep"); !own.empty())
      described.text_for_none = own;
    if (described.node->text_attribute(block + "_meta") != "category") continue;
    if (described.members.size() > 1) {
      throw Unreadable(fmt::format(
          R"(has a categorical column "{}", which can't be stacked. Make it a field of its own, with "member".)",
          name));
    }
    const auto names = described.file.find(join_path(frame, "meta/" + block + "/meta/table"));
    described.naming = use;
    described.categories = {{-1, ""}};
    if (names) described.take_categories(*names, "values", use);
  }
}

// A MultiIndex is stored as columns.
std::vector<std::string> levels_of(Node& frame) {
  return unpickle_names(frame.text_attribute("levels")).value_or(std::vector<std::string>());
}

void label_table_rows(Described& described, const std::vector<std::string>& levels) {
  Labels& labels = described.labels[0];
  for (const std::string& name : levels.empty() ? std::vector<std::string>{"index"} : levels) {
    Labels& level = labels.node ? labels.further_levels.emplace_back() : labels;
    level = {.node = require_array(described.file, described.path),
             .member = name,
             .time = time_in(*described.node, levels.empty() ? "index_kind" : name + "_dtype")};
  }
}

void follow_table(Described& described, bool is_named_directly) {
  Node& table = *described.node;
  const std::unique_ptr<Node> frame = require_node(described.file, parent_of(described.path));
  if (table.array()->needs_converting) return;
  const std::vector<std::string> levels = levels_of(*frame);
  label_table_rows(described, levels);
  described.text_for_none = frame->text_attribute("nan_rep");
  if (described.members == std::vector<std::string>{"index"})
    described.time_unit = time_unit_in(table.text_attribute("index_kind"));
  std::vector<TableColumn> columns;
  bool has_unreadable_names = false;
  for (const ElementType& block : table.array()->element.members) {
    if (is_named_directly && described.members != std::vector{block.name}) continue;
    const std::size_t known = columns.size();
    std::ranges::move(columns_in(table, block), std::back_inserter(columns));
    if (columns.size() == known && block.name != "index") {
      has_unreadable_names = true;
      if (is_named_directly)
        described.facts["hash of its columns' names"] =
            fmt::format("{:x}", hash_text(table.text_attribute(block.name + "_kind")));
    }
    if (is_named_directly && described.stacks_members && !block.shape.empty()) return;
    if (is_named_directly && !block.shape.empty() && !columns.empty()) described.members.clear();
  }
  if (is_named_directly && columns.empty()) return;
  described.members = take_wanted_columns(described);
  if (described.members.empty()) {
    if (has_unreadable_names) refuse_unreadable_names();
    for (const TableColumn& column : columns) {
      if (std::ranges::count(levels, column.type.name) == 0)
        described.members.push_back(column.type.name);
    }
    described.members_are_columns = true;
  }
  if (described.members.empty()) throw Unreadable("is a data frame without columns. Leave it out.");
  choose_table_columns(described, columns, is_named_directly ? Naming::kInOrder : Naming::kSorted);
}

// The attribute is [(1, names)].
std::vector<std::string> order_of_columns(Node& frame) {
  const std::string pickle = frame.text_attribute("non_index_axes");
  const std::size_t start = pickle.find("(l", 2);
  const std::size_t end = pickle.rfind("tp");
  if (start == std::string::npos || end == std::string::npos || end < start) return {};
  return unpickle_names(pickle.substr(start, end - start) + ".")
      .value_or(std::vector<std::string>());
}

void follow_table_frame(Described& described, bool is_series) {
  std::vector<std::string> order = order_of_columns(*described.node);
  for (const std::string& level : levels_of(*described.node)) std::erase(order, level);
  if (is_series && described.members.empty()) described.members = order;
  described.move_to(join_path(described.path, "table"));
  follow_table(described, false);
  if (described.members_are_columns && order.size() == described.members.size())
    described.members = order;
}

}  // namespace

void follow_pandas(Described& described) {
  if (described.is_group()) {
    const std::string type = described.node->text_attribute("pandas_type");
    if (type == "frame") return follow_fixed_frame(described);
    if (type.ends_with("_table")) return follow_table_frame(described, type == "series_table");
    if (type != "series") return;
    described.move_to(join_path(described.path, "values"));
  }
  const std::string name = last_name_of(described.path);
  if (name == "table" && described.node->attribute("index_kind"))
    return follow_table(described, true);
  if (!described.node->attribute("transposed")) return;
  if (name.starts_with("block") && name.ends_with("_values")) return follow_block(described);
  follow_values(described);
  if (name == "values") label_rows(described, join_path(parent_of(described.path), "index"));
  if (described.time_unit.empty())
    described.time_unit = time_unit_in(described.node->text_attribute("kind"));
}

}  // namespace stoker
