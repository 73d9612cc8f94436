#include "loader_worker/convention/labels.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "common/plan/permutation.hpp"
#include "common/text.hpp"
#include "loader_worker/array/grid.hpp"
#include "loader_worker/values/typed_values.hpp"

namespace stoker {
namespace {

using Kind = ElementType::Kind;

// RowDigest is a polynomial in this, modulo a prime.
constexpr std::uint64_t kBase = 0x1f3d'5b79'a2c4'e681;
constexpr std::uint64_t kLevelFactor = 0x0a5c'93e1'77d2'4b1f;
constexpr std::uint64_t kPrime = (std::uint64_t{1} << 61) - 1;

std::uint64_t multiply(std::uint64_t first, std::uint64_t second) {
  return static_cast<std::uint64_t>(static_cast<__uint128_t>(first) * second % kPrime);
}

Kind kind_in(const Node& node, const std::string& member) {
  const ArrayFacts* facts = node.array();
  if (facts == nullptr || facts->dims.size() != 1 || facts->dims[0] == 0) return Kind::kOther;
  const auto type = member.empty() ? facts->element : find_member(facts->element, member);
  return type && type->shape.empty() ? type->kind : Kind::kOther;
}

Kind kind_of(const Labels& labels) {
  if (!labels.node) return labels.names.empty() ? Kind::kOther : Kind::kText;
  return labels.categories ? kind_in(*labels.categories, "") : kind_in(*labels.node, labels.member);
}

void for_each_label(Labels& labels, const std::function<void(std::string_view)>& visit) {
  for (const std::string& name : labels.names) visit(name);
  if (!labels.node) return;
  std::vector<std::string> categories;
  if (labels.categories) categories = read_names(*labels.categories);
  for_each_name(*labels.node, labels.member, [&](std::string_view label) {
    if (labels.categories) {
      const std::size_t code = std::strtoull(std::string(label).c_str(), nullptr, 10);
      label = code < categories.size() ? std::string_view(categories[code]) : "";
    }
    if (!labels.time) return visit(label);
    visit(labels.time->name_of(std::strtold(std::string(label).c_str(), nullptr)));
  });
}

std::optional<TimeSpan> times_in(Labels& labels) {
  std::optional<TimeSpan> span;
  if (!labels.time || !labels.node || labels.categories) return span;
  for_each_name(*labels.node, labels.member, [&](std::string_view label) {
    const long double count = std::strtold(std::string(label).c_str(), nullptr);
    const auto seconds =
        static_cast<double>(labels.time->origin_seconds + count * labels.time->unit_seconds);
    if (!span) span = {seconds, seconds};
    span->longest_step = std::max(span->longest_step, std::abs(seconds - span->last));
    span->last = seconds;
  });
  return span;
}

// A name that stands twice has no place.
using Places = std::unordered_map<std::string_view, std::optional<std::uint64_t>>;

Places places_in(const std::vector<std::string>& names) {
  Places places;
  for (std::uint64_t place = 0; place < names.size(); ++place) {
    const auto [entry, is_new] = places.try_emplace(names[place], place);
    if (!is_new) entry->second.reset();
  }
  return places;
}

}  // namespace

bool has_any(const Labels& labels) {
  return kind_of(labels) == Kind::kText || kind_of(labels) == Kind::kNumbers;
}

bool are_names(const Labels& labels) {
  return labels.are_names || kind_of(labels) == Kind::kText;
}

std::vector<std::string> names_in(Labels& labels, std::uint64_t count) {
  std::vector<std::string> names =
      labels.node ? read_names(*labels.node, labels.member) : std::move(labels.names);
  if (labels.categories) {
    names.clear();
    for_each_label(labels, [&](std::string_view name) { names.emplace_back(name); });
  }
  for (std::string& name : names) name = as_utf8(name);
  if (names.size() == count) return names;
  throw Unreadable(fmt::format("has {}, but {} for them. Write the file again.",
                               counted(count, "column"), counted(names.size(), "name")));
}

std::string digest_of_coordinates(Labels& labels) {
  const bool are_numbers = kind_of(labels) == Kind::kNumbers && !labels.time;
  std::uint64_t count = 0;
  std::uint64_t hash = 0;
  std::string first;
  std::string last;
  for_each_label(labels, [&](std::string_view label) {
    last = label;
    // One grid may be stored in two precisions. Whole numbers, such as times, are exact.
    if (are_numbers && last.find('.') != std::string::npos)
      last = fmt::format("{}", static_cast<float>(std::strtod(last.c_str(), nullptr)));
    if (count++ == 0) first = last;
    hash = derive_key({hash, hash_text(last)});
  });
  return fmt::format("{} from {} to {} (hash {:016x})", format_count(count), first, last, hash);
}

std::string digest_of_corner(std::unique_ptr<Node> node) {
  constexpr std::uint64_t kMostAlongAxis = 16;
  Box corner = whole_box(*node->array());
  for (std::uint64_t& extent : corner.extent) extent = std::min(extent, kMostAlongAxis);
  NumberReader reader(std::move(node));
  const std::span<const std::byte> values = reader.read(corner, DType::kFloat64);
  Labels labels;
  for (std::size_t index = 0; index < values.size() / sizeof(double); ++index)
    labels.names.push_back(
        fmt::format("{}", static_cast<float>(load<double>(values.data(), index))));
  return "a first " + digest_of_coordinates(labels);
}

std::vector<std::uint64_t> places_of(const std::vector<std::string>& wanted,
                                     const std::vector<std::string>& names, const Labels& labels) {
  std::vector<std::string> aliases;
  if (labels.aliases) aliases = read_names(*labels.aliases);
  aliases.resize(std::min(aliases.size(), names.size()));
  Places places = places_in(names);
  places.merge(places_in(aliases));
  std::vector<std::uint64_t> found;
  for (const std::string& name : wanted) {
    const auto place = places.find(name);
    if (place == places.end()) refuse_unknown("column", name, aliases.empty() ? names : aliases);
    if (!place->second) {
      throw Unreadable(fmt::format(
          R"(has several columns "{}". Make their names unique, or use indices.)", name));
    }
    found.push_back(*place->second);
  }
  return found;
}

void pick_columns(const std::vector<std::uint64_t>& places, Interpretation& how) {
  Recipe& recipe = how.recipe;
  if (how.columns_are_members) {
    const std::vector<ValueRun> stored = std::exchange(recipe.runs, {});
    for (const std::uint64_t place : places) {
      recipe.runs.push_back(stored[place]);
      recipe.runs.back().first_value = recipe.runs.size() - 1;
    }
    return;
  }
  std::vector<Pick> single;
  single.reserve(places.size());
  for (const std::uint64_t place : places) single.push_back({place, single.size()});
  std::ranges::sort(single);
  for (const Pick& pick : single) {
    Pick* last = recipe.picks.empty() ? nullptr : &recipe.picks.back();
    if (last != nullptr && last->stored_end() == pick.stored &&
        last->place + last->count == pick.place) {
      ++last->count;
    } else {
      recipe.picks.push_back(pick);
    }
  }
  recipe.layout.picked = places.size();
}

void RowDigest::add(std::string_view label) {
  only_counts = only_counts && label == std::to_string(rows);
  hash = (multiply(hash, kBase) + hash_text(label) % kPrime) % kPrime;
  ++rows;
}

void RowDigest::append(const RowDigest& later) {
  std::uint64_t factor = kBase;
  for (std::uint64_t power = later.rows; power > 0; power /= 2, factor = multiply(factor, factor)) {
    if (power % 2 == 1) hash = multiply(hash, factor);
  }
  hash = (hash + later.hash) % kPrime;
  rows += later.rows;
  only_counts &= later.only_counts;
}

RowDigest digest_of_rows(Labels& labels) {
  RowDigest digest{kind_of(labels) == Kind::kText ? RowDigest::Kind::kNames
                                                  : RowDigest::Kind::kNumbers};
  for_each_label(labels, [&](std::string_view label) { digest.add(label); });
  digest.times = times_in(labels);
  // A sum of such polynomials can be had from its pieces too.
  for (Labels& level : labels.further_levels) {
    if (!has_any(level)) continue;
    digest.hash = (multiply(digest.hash, kLevelFactor) + digest_of_rows(level).hash) % kPrime;
    digest.only_counts = false;
  }
  return digest;
}

}  // namespace stoker
