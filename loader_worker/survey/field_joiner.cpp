#include "loader_worker/survey/field_joiner.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "common/error.hpp"
#include "common/text.hpp"
#include "loader_worker/convention/classes.hpp"

namespace stoker {
namespace {

constexpr const char* kInherited =
    R"(the field's "meaning", which a derived stream has from its parent)";
constexpr const char* kWayOut =
    R"(Make the files agree. If that difference doesn't matter, set "join" to "position".)";

// The first part with each interpretation.
std::vector<PartOf> distinct_among(std::span<const PartOf> parts) {
  std::vector<PartOf> distinct;
  std::unordered_set<const Interpretation*> seen;
  for (const PartOf& part : parts) {
    if (part->interpretation != kNoInterpretation && seen.insert(&part.how()).second)
      distinct.push_back(part);
  }
  return distinct;
}

PartOf first_with_values(std::span<const PartOf> parts, const std::vector<std::string>& files) {
  for (const PartOf& part : parts) {
    if (part->interpretation != kNoInterpretation) return part;
  }
  throw DataError(fmt::format(R"({}: "{}" has no values at all. Leave it out.)",
                              files[parts.front()->file], parts.front()->name));
}

const char* kind_of_value(const Interpretation& how) {
  return how.has_names ? "names" : how.is_complex ? "complex numbers" : "real numbers";
}

bool is_less_as_number(const std::string& first, const std::string& second) {
  return std::strtold(first.c_str(), nullptr) < std::strtold(second.c_str(), nullptr);
}

}  // namespace

std::optional<std::int64_t> gap_in(DType dtype) {
  if (dtype_kind(dtype) == NumberKind::kFloat) return std::nullopt;
  const long double gap = *default_fill(dtype);
  return gap < 0 ? static_cast<std::int64_t>(gap)
                 : static_cast<std::int64_t>(static_cast<std::uint64_t>(gap));
}

FieldJoiner::FieldJoiner(const SurveyedField& field, const SurveyRequest& request,
                         const std::vector<std::string>& files, std::span<const PartOf> parts)
    : field_(field.keys),
      may_differ_(field.may_differ),
      patch_axes_(field.patch_axis ? request.patch->shape.size() : 0),
      files_(files),
      goes_by_position_(request.joins_by_position || field_.is_of_first_edition),
      first_(first_with_values(parts, files)),
      survey_{.name = field_.name,
              .dataset = field_.dataset,
              .dtype = first_.how().held,
              .shape = first_.how().shape,
              .is_complex = first_.how().is_complex,
              .usual_dtype = first_.how().usual},
      place_of_columns_(kInherited) {
  const std::vector<PartOf> distinct = distinct_among(parts);
  survey_.holding.array_axes = first_.how().array_axes;
  if (patch_axes_ > 0) survey_.holding.patch_axis = first_.how().patch_axis;
  if (!goes_by_position_) {
    for (const auto& [fact, value] : field_.meaning.facts) facts_[fact] = {value, kInherited};
    if (field_.column_names.empty()) survey_.meaning.columns = field_.meaning.columns;
  }
  for (const PartOf& part : distinct) {
    if (may_differ_) join_shape(part);  // which says what facts may differ
  }
  for (const PartOf& part : distinct) {
    if (!goes_by_position_) {
      join_facts(part);
      join_columns(part);
    }
    join_type(part);
  }
  for (const auto& [fact, said] : facts_) survey_.meaning.facts[fact] = said.value;

  const auto has_gaps = [](const PartOf& part) { return part.how().has_gaps; };
  if (first_.how().naming) {
    number_classes(distinct);
  } else if (dtype_kind(survey_.dtype) != NumberKind::kFloat &&
             std::ranges::any_of(distinct, has_gaps)) {
    // In the other files, what marks a gap may be a value.
    if (!std::ranges::all_of(distinct, has_gaps))
      survey_.dtype = promote_dtypes(survey_.dtype, DType::kInt32);
    survey_.gap = gap_in(survey_.dtype);
  }
}

std::string FieldJoiner::place_of(const PartOf& part) const {
  const std::string& path = files_[part->file];
  return part->stem.empty() && part->home == kNoHome
             ? path
             : fmt::format("\"{}\" of {}", part->name, path);
}

void FieldJoiner::refuse(const PartOf& part, const std::string& cause) const {
  throw DataError(fmt::format(R"({}: "{}" {})", files_[part->file], part->name, cause));
}

void FieldJoiner::join_type(const PartOf& part) {
  const Interpretation& how = part.how();
  if (how.is_complex != survey_.is_complex || how.has_names != first_.how().has_names) {
    refuse(part,
           fmt::format("holds another kind of value than in {}: {}, not {}. All files must agree.",
                       place_of(first_), kind_of_value(how), kind_of_value(first_.how())));
  }
  join_shape(part);
  survey_.dtype = promote_dtypes(survey_.dtype, how.held);
  survey_.usual_dtype = promote_dtypes(*survey_.usual_dtype, how.usual);
  survey_.is_scaled |= how.is_scaled;
}

void FieldJoiner::join_shape(const PartOf& part) {
  const Interpretation& how = part.how();
  const Interpretation& first = first_.how();
  const char* way_out =
      R"(Set "ragged" to true to pad them, or to a shape to pad to; or cut boxes with "patch".)";
  bool agrees = how.shape.size() == first.shape.size() && how.array_axes == first.array_axes &&
                how.is_in_heap == first.is_in_heap;
  const bool is_list = how.is_in_heap || !field_.offsets.empty();
  if (!agrees || is_list) way_out = "All samples must have the same axes.";
  if (patch_axes_ > 0) way_out = R"(Only the axes that "patch" cuts may differ.)";
  for (std::size_t axis = 0; agrees && axis < how.shape.size(); ++axis) {
    if (how.shape[axis] == first.shape[axis]) continue;
    agrees = patch_axes_ > 0 ? axis - how.patch_axis < patch_axes_ : may_differ_ && !is_list;
    survey_.holding.varying |= AxisSet{1} << axis;
    survey_.shape[axis] = std::max(survey_.shape[axis], how.shape[axis]);
  }
  if (agrees) return;
  throw DataError(fmt::format(R"({}: a row of "{}" is {}, but in {} it is {}. {})",
                              files_[part->file], part->name, format_shape(how.shape),
                              place_of(first_), format_shape(first.shape), way_out));
}

void FieldJoiner::join_facts(const PartOf& part) {
  const Interpretation& how = part.how();
  AxisSet padded = survey_.holding.varying | field_.padding.axes;
  if (padded == 0) padded = 1;
  if (how.is_in_heap || !field_.offsets.empty()) padded = 0;
  for (const auto& [fact, value] : how.facts) {
    if (how.axes_of_facts.contains(fact) && (how.axes_of_facts.at(fact) & padded) != 0) continue;
    const auto known = facts_.find(fact);
    if (known == facts_.end()) {
      facts_[fact] = {value, place_of(part)};
    } else if (known->second.value != value) {
      const bool is_of_codes = fact.find("code") != std::string::npos;
      refuse(part, fmt::format(R"(has "{}" as its {}, but "{}" in {}. {}{})", value, fact,
                               known->second.value, known->second.place,
                               is_of_codes ? R"(To go by the names, list them in "classes". )" : "",
                               kWayOut));
    }
  }
}

void FieldJoiner::join_columns(const PartOf& part) {
  const std::vector<std::string>& own = part.how().columns;
  std::vector<std::string>& agreed = survey_.meaning.columns;
  if (agreed.empty()) {
    agreed = own;
    place_of_columns_ = place_of(part);
  }
  if (own.empty() || own == agreed) return;
  const std::unordered_set<std::string_view> ours(own.begin(), own.end());
  const std::unordered_set<std::string_view> theirs(agreed.begin(), agreed.end());
  const auto refuse_any_beyond = [&](const auto& names, const auto& others, const char* has) {
    for (const std::string& name : names) {
      if (others.contains(name)) continue;
      refuse(part,
             fmt::format(R"({} column "{}", unlike {}. Name those that all have in "columns".)",
                         has, name, place_of_columns_));
    }
  };
  refuse_any_beyond(agreed, ours, "has no");
  refuse_any_beyond(own, theirs, "has a");
  if (ours.size() == own.size() && theirs.size() == agreed.size()) return;
  refuse(part, fmt::format("has its columns in another order than {}, and some share a name. {}",
                           place_of_columns_, kWayOut));
}

void FieldJoiner::number_classes(std::span<const PartOf> distinct) {
  std::vector<std::string>& classes = survey_.classes.emplace();
  if (field_.classes) classes = *field_.classes;
  std::unordered_set<std::string_view> seen{""};
  bool keeps_order = true;
  bool are_numbers = true;
  for (const PartOf& part : distinct) {
    keeps_order &= part.how().naming == Naming::kInOrder;
    are_numbers &= part.how().has_numeric_names;
    for (const Category& category : part.how().categories) {
      if (!field_.classes && seen.insert(category.name).second) classes.push_back(category.name);
    }
    if (classes.size() > kMostClasses) {
      refuse(part, fmt::format("brings the classes to over {}. Store numbers in their place.",
                               format_count(kMostClasses)));
    }
  }
  if (!field_.classes && !keeps_order) {
    std::ranges::sort(classes);
    if (are_numbers) std::ranges::stable_sort(classes, is_less_as_number);
  }
  for (std::size_t number = 0; number < classes.size(); ++number)
    class_numbers_[classes[number]] = static_cast<std::int64_t>(number);
  class_numbers_.try_emplace("", -1);
  if (!as_stored(classes.size(), survey_.dtype)) survey_.dtype = DType::kInt64;
  survey_.usual_dtype = survey_.dtype;
  survey_.gap = -1;
}

Recipe FieldJoiner::recipe_of(const PartOf& part) const {
  const Interpretation& found = part.how();
  Interpretation how{.recipe = found.recipe, .columns_are_members = found.columns_are_members};
  if (found.naming) {
    how.recipe.codes = codes_for(found.categories, [&](const std::string& name) {
      const auto number = class_numbers_.find(name);
      return number == class_numbers_.end() ? std::nullopt : std::optional(number->second);
    });
  }
  if (!goes_by_position_ && !found.columns.empty() && found.columns != survey_.meaning.columns)
    pick_columns(places_of(survey_.meaning.columns, found.columns, {}), how);
  return std::move(how.recipe);
}

}  // namespace stoker
