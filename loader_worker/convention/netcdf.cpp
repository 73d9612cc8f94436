// netCDF-4's way of lying in HDF5, and what CF says of meaning. cf.cpp has its arithmetic.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "loader_worker/array/grid.hpp"
#include "loader_worker/convention/cf.hpp"
#include "loader_worker/convention/described.hpp"
#include "loader_worker/convention/views.hpp"

namespace stoker {
namespace {

std::vector<std::string> words_in(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

void find_variable(Described& described) {
  if (!is_netcdf_placeholder(*described.node)) return;
  const std::string renamed = join_path(parent_of(described.path),
                                        std::string(kNetcdfRenamed) + last_name_of(described.path));
  if (described.file.find(renamed)) return described.move_to(renamed);
  if (described.is_raw()) return;
  throw Unreadable("is a netCDF dimension that has no variable, so no values. Choose a variable.");
}

std::string units_of(Node& node) {
  return fmt::format("{}", fmt::join(words_in(node.text_attribute("units")), " "));
}

std::optional<TimeScale> time_of(Node& node) {
  return parse_cf_time(units_of(node), node.text_attribute("calendar"));
}

void note_units(Described& described) {
  Node& node = *described.node;
  const std::string units = units_of(node);
  if (units.empty()) return;
  const std::optional<TimeScale> time = time_of(node);
  described.facts["units"] = time ? time->units : units;
  if (units.find(" since ") != std::string::npos)
    described.facts["calendar"] = calendar_named(node.text_attribute("calendar"));
}

void note_flags(Described& described) {
  Node& node = *described.node;
  const std::vector<std::string> names = words_in(node.text_attribute("flag_meanings"));
  const auto masks = node.attribute("flag_masks");
  const auto codes = masks ? masks : node.attribute("flag_values");
  if (!codes || codes->numbers.size() != names.size()) return;
  for (std::size_t index = 0; index < names.size(); ++index) {
    if (masks) {
      described.facts[fmt::format("name of flag {}", index)] =
          fmt::format("{} ({})", names[index], codes->numbers[index]);
    } else if (const auto code = as_stored(codes->numbers[index], DType::kInt64)) {
      described.categories.push_back({static_cast<std::int64_t>(*code), names[index]});
    }
  }
}

bool holds_characters(const Node& node) {
  const ArrayFacts& facts = *node.array();
  return facts.element.kind == ElementType::Kind::kText && facts.element.bytes == 1 &&
         facts.dims.size() > 1;
}

// None unless the variable has one value for each of `count` places.
Labels labels_in(const File& file, std::unique_ptr<Node> variable, std::uint64_t count) {
  if (holds_characters(*variable))
    variable = open_view(file, {View::Kind::kCharacters, {variable->find_path()}});
  if (variable->array()->dims != Shape{count}) return {};
  Labels labels{.time = time_of(*variable), .units = units_of(*variable)};
  // CF allows a dozen spellings of degrees.
  if (labels.time || labels.units.starts_with("degree")) labels.units.clear();
  labels.node = std::move(variable);
  return labels;
}

// Returns the key of each axis's dimension, or 0.
std::vector<std::uint64_t> note_scales(Described& described) {
  const Shape dims = described.node->array()->dims;
  std::vector<std::uint64_t> keys(dims.size());
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    std::unique_ptr<Node> scale = described.node->scale_of(axis);
    if (!scale) continue;
    keys[axis] = scale->key();
    const bool is_placeholder = is_netcdf_placeholder(*scale);
    std::string name = is_placeholder ? "" : scale->text_attribute("NAME");
    // Finding a path may take a search of the file, which each of many groups can't afford.
    if (name.empty() && dims.size() > 1 && !described.is_one_of_many)
      name = last_name_of(scale->find_path());
    if (!name.empty() && dims.size() > 1)
      described.facts.try_emplace("axis of " + name, std::to_string(axis));
    if (!is_placeholder)
      described.labels[axis] = labels_in(described.file, std::move(scale), dims[axis]);
  }
  return keys;
}

// A name is looked for in the variable's group, and then in those around it.
std::unique_ptr<Node> find_nearest(const Described& described, const std::string& name) {
  if (name.starts_with('/')) return described.file.find(name);
  for (std::string group = parent_of(described.path);; group = parent_of(group)) {
    if (auto node = described.file.find(join_path(group, name)); node || group.empty()) return node;
  }
}

// One without axes says which samples these are, so files may differ in it.
void note_auxiliary_coordinates(Described& described,
                                const std::vector<std::uint64_t>& dimensions) {
  for (const std::string& name : words_in(described.node->text_attribute("coordinates"))) {
    std::unique_ptr<Node> node = find_nearest(described, name);
    if (!node || node->array() == nullptr || element_count(node->array()->dims) == 0) continue;
    std::vector<std::size_t> axes(node->array()->dims.size() - (holds_characters(*node) ? 1 : 0));
    for (std::size_t own = 0; own < axes.size(); ++own) {
      const std::unique_ptr<Node> scale = node->scale_of(own);
      axes[own] = scale ? std::ranges::find(dimensions, scale->key()) - dimensions.begin()
                        : dimensions.size();
    }
    if (axes.empty() || std::ranges::max(axes) >= dimensions.size()) continue;
    const ElementType& type = node->array()->element;
    if (type.kind == ElementType::Kind::kNumbers && type.shape.empty() && !time_of(*node)) {
      described.coordinates.push_back({name, axes, std::move(node)});
    } else if (axes.size() == 1 && !described.labels[axes[0]].node) {
      described.labels[axes[0]] =
          labels_in(described.file, std::move(node), described.node->array()->dims[axes[0]]);
    }
  }
}

}  // namespace

bool is_netcdf_placeholder(Node& node) {
  return node.text_attribute("NAME").starts_with("This is a netCDF dimension but not a netCDF var");
}

void follow_netcdf(Described& described) {
  if (described.is_group()) return;
  find_variable(described);
  note_units(described);
  note_flags(described);
  note_auxiliary_coordinates(described, note_scales(described));
  if (holds_characters(*described.node) && !described.is_raw() &&
      is_netcdf_variable(*described.node)) {
    described.labels.erase(described.node->array()->dims.size() - 1);
    described.coordinates.clear();
    described.become({View::Kind::kCharacters, {described.path}});
  }
}

}  // namespace stoker
