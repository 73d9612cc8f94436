// netCDF-4's way of lying in HDF5, and what CF says of meaning. cf.cpp has its arithmetic.
#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <set>
#include <sstream>

#include "loader_worker/convention/cf.hpp"
#include "loader_worker/convention/described.hpp"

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

std::string calendar_of(Node& node) {
  std::string name = node.text_attribute("calendar");
  for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
  // The proleptic one differs only before 1582.
  if (name.empty() || name.ends_with("gregorian")) return "standard";
  return name == "365_day" ? "noleap" : name == "366_day" ? "all_leap" : name;
}

void note_units(Described& described) {
  std::string units;
  for (const std::string& word : words_in(described.node->text_attribute("units")))
    units += units.empty() ? word : " " + word;
  if (units.empty()) return;
  described.facts["units"] = units;
  if (units.find(" since ") != std::string::npos)
    described.facts["calendar"] = calendar_of(*described.node);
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
  if (described.categories.empty()) return;
  for (const char* name : {"_FillValue", "missing_value"}) {
    for (const long double gap : node.attribute(name).value_or(Attribute{}).numbers) {
      if (const auto code = as_stored(gap, DType::kInt64))
        described.categories.push_back({static_cast<std::int64_t>(*code), ""});
    }
  }
}

void note_scales(Described& described) {
  const Shape dims = described.node->array()->dims;
  // Otherwise the shape shows it if two files have their dimensions in different orders.
  const bool is_ambiguous = std::set(dims.begin(), dims.end()).size() < dims.size() &&
                            described.field.dataset.find('*') == std::string::npos;
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    std::unique_ptr<Node> scale = described.node->scale_of(axis);
    if (!scale) continue;
    if (is_ambiguous) {
      described.facts.try_emplace("axis of " + last_name_of(scale->find_path()),
                                  std::to_string(axis));
    }
    if (!is_netcdf_placeholder(*scale) && scale->array()->dims == Shape{dims[axis]})
      described.labels[axis].node = std::move(scale);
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
  note_scales(described);
  const ArrayFacts& facts = *described.node->array();
  if (facts.element.kind == ElementType::Kind::kText && facts.element.bytes == 1 &&
      facts.dims.size() > 1 && !described.is_raw() && is_netcdf_variable(*described.node)) {
    described.labels.erase(facts.dims.size() - 1);
    described.become({View::Kind::kCharacters, {described.path}});
  }
}

}  // namespace stoker
