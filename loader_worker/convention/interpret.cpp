#include "loader_worker/convention/interpret.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "common/error.hpp"
#include "common/text.hpp"
#include "loader_worker/array/grid.hpp"
#include "loader_worker/convention/cf.hpp"
#include "loader_worker/convention/classes.hpp"
#include "loader_worker/convention/labels.hpp"
#include "loader_worker/convention/views.hpp"

namespace stoker {
namespace {

std::string without_end_slashes(const std::string& path) {
  const std::size_t first = std::min(path.find_first_not_of('/'), path.size());
  return path.substr(first, path.find_last_not_of('/') + 1 - first);
}

bool follows_conventions(const FieldSpec& field) {
  return field.use != Use::kBytes && !field.is_of_first_edition;
}

// Whether a path that leads nowhere names a member of records, or a column of a pandas frame.
bool find_column(Described& described) {
  std::unique_ptr<Node> table = described.file.find(parent_of(described.path));
  if (!table || !described.members.empty() ||
      (table->array() != nullptr ? table->array()->element.kind != ElementType::Kind::kRecord
                                 : !table->text_attribute("pandas_type").starts_with("frame"))) {
    return false;
  }
  described.members = {last_name_of(described.path)};
  described.is_column_by_path = true;
  described.path = parent_of(described.path);
  described.node = std::move(table);
  return true;
}

Elements items_of_lists(const ArrayFacts& facts, Reading& reading) {
  const ElementType& item = facts.element.item.at(0);
  if (item.kind != ElementType::Kind::kNumbers)
    throw Unreadable(
        fmt::format("holds lists of {}, not of plain numbers. Leave it out.", type_name(item)));
  if (facts.dims.size() > 1 || facts.storage == Storage::kVirtual) {
    throw Unreadable(facts.dims.size() > 1
                         ? "holds several lists in a row. Store it with one axis."
                         : "is a virtual dataset of lists. Name the files that it is made of.");
  }
  reading = Reading::kNumbers;  // so that it gets no index of chunks
  return choose_elements(item);
}

Elements elements_of(Described& described, bool may_differ, Reading& reading) {
  const ArrayFacts& facts = *described.node->array();
  if (described.field.use == Use::kBytes) {
    if (!facts.has_pointers) return whole_bytes(facts.element);
    throw Unreadable(fmt::format("holds {} whose bytes lie elsewhere in the file. Leave it out.",
                                 type_name(facts.element)));
  }
  if (may_differ && described.members.empty()) {
    if (facts.element.kind == ElementType::Kind::kRagged) return items_of_lists(facts, reading);
    if (facts.element.description == kOpaque) return whole_bytes(facts.element);
  }
  // The columns of records are their members.
  if (described.members.empty() && !described.field.column_names.empty() &&
      facts.element.kind == ElementType::Kind::kRecord) {
    described.members = described.field.column_names;
    described.stacks_members = described.has_chosen_columns = true;
  }
  reading = reading_for(facts, described.members);
  return choose_elements(described.element ? *described.element : described.node->type_as(reading),
                         described.members, described.stacks_members);
}

void apply_cf(Described& described, const SurveyedField& field, Interpretation& how) {
  ValueRun& run = how.recipe.runs.front();
  const Unpacking unpacking = unpacking_of(*described.node, run.dtype, field);
  run.dtype = unpacking.stored;
  how.held = unpacking.held;
  how.usual = unpacking.usual;
  how.is_scaled = unpacking.packing.scales && !field.keys.is_of_first_edition;
  how.has_gaps = unpacking.packing.is_used;
  how.recipe.layout.element.packing = unpacking.packing;
  how.recipe.gaps = unpacking.gaps;
}

void apply_time(const Described& described, const std::string& unit, Interpretation& how) {
  how.facts["unit of time"] = unit;
  if (described.is_raw() || how.held != DType::kInt64) return;
  how.has_gaps = how.recipe.layout.element.packing.is_used = true;
  how.recipe.gaps = {*as_stored(std::numeric_limits<std::int64_t>::min(), DType::kInt64)};
}

// Axes as users count them, and as they are stored.
std::uint32_t layout_axis(const Layout& layout, std::size_t axis) {
  const std::uint32_t first = layout.is_one_row ? 1 : 0;
  return layout.is_column_major ? layout.rank - 1 - axis : first + axis;
}

// Of an axis that is one of a row's.
std::uint32_t place_in_row(const Layout& layout, std::size_t axis) {
  std::uint32_t place = 0;
  for (std::size_t earlier = 0; earlier < axis; ++earlier)
    place += layout.is_row_axis(layout_axis(layout, earlier)) ? 1 : 0;
  return place;
}

bool is_channel_axis(const Interpretation& how, std::size_t axis, const FieldSpec& field) {
  const std::int64_t in_row = place_in_row(how.recipe.layout, axis);
  const std::int64_t said = field.channel_axis.value_or(-1);
  return said == in_row || said == in_row - how.array_axes;
}

}  // namespace

std::string parent_of(const std::string& path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string::npos ? "" : path.substr(0, slash);
}

std::string last_name_of(const std::string& path) {
  return path.substr(path.rfind('/') + 1);
}

std::string join_path(const std::string& group, const std::string& name) {
  return group.empty() ? name : group + "/" + name;
}

void Described::move_to(const std::string& other) {
  node = require_node(file, other);
  path = other;
}

void Described::become(View made) {
  node = open_view(file, made);
  view = std::move(made);
}

void Described::take_categories(Node& names, const std::string& member, Naming use) {
  categories = {{-1, ""}};
  for (std::string& name : read_names(names, member))
    categories.push_back({std::ssize(categories) - 1, std::move(name)});
  const ElementType& type = names.array()->element;
  has_numeric_names = (member.empty() ? type : find_member(type, member).value_or(type)).kind ==
                      ElementType::Kind::kNumbers;
  naming = use == Naming::kInOrder && is_raw() ? Naming::kIfAsked : use;
}

Described Interpreter::describe(const std::string& path, const FieldSpec& field,
                                std::unique_ptr<Node> node) const {
  Described described{
      .file = file_,
      .field = field,
      .path = without_end_slashes(path),
      .node = node ? std::move(node) : file_.find(path),
      .is_one_of_many = !request_.parts.empty() || field.dataset.find('*') != std::string::npos,
      .members = field.members,
      .stacks_members = field.stacks_members};
  const bool follows = follows_conventions(field) && !file_.is_one_array();
  if (!described.node && !(follows && find_column(described))) require_node(file_, path);
  if (follows) {
    for (const auto follow : {follow_netcdf, follow_matlab, follow_pandas, follow_anndata})
      follow(described);
  }
  if (described.is_group()) require_array(file_, described.path);
  return described;
}

Interpreted Interpreter::interpret(const std::string& path, const SurveyedField& field,
                                   bool is_one_row, std::unique_ptr<Node> node) try {
  Described described = describe(path, field.keys, std::move(node));
  is_one_row |= field.is_whole;
  if (described.is_empty && is_one_row) throw Unreadable("is empty, so no sample. Remove it.");
  if (described.is_empty) return {};
  const ArrayFacts& facts = *described.node->array();
  Reading reading = Reading::kStored;
  const Elements elements = elements_of(described, field.may_differ && !field.patch_axis, reading);
  Grid grid = grid_of(facts, elements.format, reading, field.keys.axis, is_one_row);
  if (field.keys.part_axis) add_part_axis(*field.keys.part_axis, grid);

  Interpreted result{
      .how = {.recipe = {.layout = grid.layout, .runs = elements.runs, .view = described.view},
              .array_axes = static_cast<std::uint32_t>(grid.layout.row_shape().size()),
              .is_in_heap = facts.element.kind == ElementType::Kind::kRagged,
              .held = elements.dtype,
              .usual = elements.dtype,
              .is_complex = elements.type.is_complex,
              .facts = std::move(described.facts)},
      .path =
          described.view.kind == View::Kind::kNone && described.path != without_end_slashes(path)
              ? described.path
              : path,
      .rows = grid.rows};
  Interpretation& how = result.how;
  if (result.rows == 0) return result;
  const std::string& time_unit =
      described.time_unit.empty() ? elements.type.time_unit : described.time_unit;
  if (name_values(described, elements.type, how) || field.keys.use == Use::kBytes) {
    // Its numbers are no measurements.
  } else if (!time_unit.empty()) {
    apply_time(described, time_unit, how);
  } else if (described.members.empty() && !how.is_complex) {
    apply_cf(described, field, how);
  }
  how.recipe.layout.refuses_unwritten = refuses_unwritten(*described.node, field.keys, how.recipe);
  find_classes(described, request_.memory_bytes, how);
  const AxisSet free_axes = find_free_axes(field, how);
  read_labels(described, free_axes, result);
  if (!request_.joins_by_position) note_coordinates(described, free_axes, how);
  for (const auto& [fact, value] : std::exchange(how.facts, {}))
    how.facts[as_utf8(fact)] = as_utf8(value);
  how.shape = how.recipe.layout.row_shape();
  how.shape.insert(how.shape.end(), elements.shape.begin(), elements.shape.end());
  result.node = std::move(described.node);
  return result;
} catch (const Unreadable& refusal) {
  throw DataError(fmt::format(R"({}: "{}" {})", file_.known().path, path, refusal.what()));
}

AxisSet Interpreter::find_free_axes(const SurveyedField& field, Interpretation& how) const {
  if (how.is_in_heap && how.array_axes > 0)
    throw Unreadable(
        R"(holds a list for each row, so it is not one sample. Name it without "*" or "per".)");
  if (!field.patch_axis) return field.may_differ ? ~AxisSet{0} : 0;
  const Layout& layout = how.recipe.layout;
  const std::int64_t rank = layout.rank - (layout.is_one_row ? 1 : 0);
  const std::int64_t first = *field.patch_axis + (*field.patch_axis < 0 ? rank : 0);
  const std::int64_t axes = std::ssize(request_.patch->shape);
  bool fits = first >= 0 && first + axes <= rank;
  for (std::int64_t axis = first; fits && axis < first + axes; ++axis)
    fits = layout.is_row_axis(layout_axis(layout, axis));
  if (!fits) {
    throw Unreadable(fmt::format(
        R"(has {} axes, so "patch" can't cut {} from axis {} on. Change its "axis", or set "per" to "part" if it is one value.)",
        rank, axes, *field.patch_axis));
  }
  how.patch_axis = place_in_row(layout, first);
  return ((AxisSet{1} << axes) - 1) << how.patch_axis;
}

void Interpreter::read_labels(Described& described, AxisSet free_axes, Interpreted& result) {
  Interpretation& how = result.how;
  Layout& layout = how.recipe.layout;
  const FieldSpec& field = described.field;
  const bool wants_names = !field.column_names.empty() && !described.has_chosen_columns;
  if (described.members_are_columns) {
    how.columns = described.members;
    how.columns_are_members = true;
  }
  for (auto& [axis, labels] : described.labels) {
    if (axis + (layout.is_one_row ? 1 : 0) >= layout.rank || !has_any(labels)) continue;
    const std::uint32_t stored_axis = layout_axis(layout, axis);
    if (stored_axis == layout.axis) {
      result.row_labels = std::move(labels);
      continue;
    }
    if (stored_axis == layout.part_axis) continue;
    const bool is_wanted = wants_names && is_channel_axis(how, axis, field);
    const AxisSet free_axis = free_axes & AxisSet{1} << place_in_row(layout, axis);
    if (free_axis != 0 && !is_wanted && request_.patch) continue;
    if (request_.joins_by_position && !is_wanted) continue;
    if (!is_wanted && (wants_names || !how.columns.empty() || !are_names(labels))) {
      const std::string fact = fmt::format("coordinates along axis {}", axis);
      how.facts[fact] = digest_of(labels);
      if (free_axis != 0) how.axes_of_facts[fact] = free_axis;
      if (!labels.units.empty()) how.facts[fmt::format("units along axis {}", axis)] = labels.units;
      continue;
    }
    layout.picked_axis = stored_axis;
    how.columns = names_in(labels, layout.dims[stored_axis]);
    if (!is_wanted) continue;
    pick_columns(places_of(field.column_names, std::exchange(how.columns, {}), labels), how);
  }
  if (!wants_names || layout.picked > 0) return;
  throw Unreadable(
      R"(has no names along its channel axis. Give "columns" as indices, or another "channel_axis".)");
}

void Interpreter::note_coordinates(Described& described, AxisSet free_axes, Interpretation& how) {
  const Layout& layout = how.recipe.layout;
  // Rows may lie anywhere, and named columns in any order.
  const auto is_free = [&](std::size_t axis) {
    const std::uint32_t stored = layout_axis(layout, axis);
    return !layout.is_row_axis(stored) ||
           (request_.patch && (free_axes >> place_in_row(layout, axis) & 1) != 0) ||
           (stored == layout.picked_axis && (layout.picked > 0 || !how.columns.empty()));
  };
  for (Coordinate& coordinate : described.coordinates) {
    if (std::ranges::any_of(coordinate.axes, is_free)) continue;
    std::string& digest = digests_[~coordinate.node->key()];
    if (digest.empty()) digest = digest_of_corner(std::move(coordinate.node));
    const std::string fact = as_utf8("coordinate " + coordinate.name);
    how.facts[fact] = digest;
    for (const std::size_t axis : coordinate.axes) {
      if (const AxisSet free = free_axes & AxisSet{1} << place_in_row(layout, axis))
        how.axes_of_facts[fact] |= free;
    }
  }
}

const std::string& Interpreter::digest_of(Labels& labels) {
  std::string& digest = digests_[labels.node ? labels.node->key() : 0];
  if (digest.empty() || !labels.node) digest = digest_of_coordinates(labels);
  return digest;
}

std::string hint_at_fields(const File& file) {
  const std::unique_ptr<Node> root = file.find("");
  if (root->text_attribute("encoding-type") == "anndata")
    return R"( AnnData has "X" and "obs/NAME".)";
  for (const std::string& key :
       root->attribute("PYTABLES_FORMAT_VERSION") ? root->children() : std::vector<std::string>()) {
    if (require_node(file, key)->attribute("pandas_type"))
      return fmt::format(R"( pandas has "{0}" and "{0}/COLUMN".)", key);
  }
  return "";
}

bool is_plain_dataset(std::string& path, Node& node) {
  if (is_netcdf_placeholder(node) || is_matlab_bookkeeping(path, node)) return false;
  if (const std::string name = last_name_of(path); name.starts_with(kNetcdfRenamed))
    path = join_path(parent_of(path), name.substr(kNetcdfRenamed.size()));
  return true;
}

bool wants_written_rows(const FieldSpec& field) {
  return field.decode != Decode::kRaw && follows_conventions(field);
}

bool refuses_unwritten(Node& node, const FieldSpec& field, const Recipe& recipe) {
  const ArrayFacts& facts = *node.array();
  if (!wants_written_rows(field) || element_count(facts.dims) == 0) return false;
  if (!facts.has_fill_value || facts.storage == Storage::kVirtual) return true;
  if (!facts.fill_value || !is_netcdf_variable(node) || node.attribute("_FillValue")) return false;
  // netCDF sets one by itself, which will do where it is seen as a gap.
  return std::ranges::count(recipe.gaps, as_stored(*facts.fill_value, facts.element.dtype)) == 0;
}

}  // namespace stoker
