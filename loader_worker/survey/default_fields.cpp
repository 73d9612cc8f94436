#include "loader_worker/survey/default_fields.hpp"

#include <fmt/format.h>
#include <map>
#include "common/error.hpp"
#include "common/text.hpp"
#include "loader_worker/array/grid.hpp"
#include "loader_worker/convention/interpret.hpp"
#include "loader_worker/survey/homes.hpp"

namespace stoker {
namespace {

// Fewer numbered names may well be the sensors or the cameras of one sample.
constexpr std::size_t kLeastFamily = 16;

// A star in place of the first name with a digit.
std::string family_of(const std::string& path) {
  const std::size_t digit = path.find_first_of("0123456789");
  if (digit == std::string::npos) return "";
  return join_path(parent_of(path.substr(0, digit)), "*") +
         path.substr(std::min(path.find('/', digit), path.size()));
}

struct Family {
  std::string pattern;
  std::size_t members = 0;
  bool are_columns = true;  // each has one axis, and they lie side by side
};

struct Candidate {
  std::string name;
  std::size_t axes = 0;
  std::uint64_t rows = 0;
};

Family largest_family(std::span<const Candidate> candidates) {
  std::map<std::string, Family> families;
  Family largest;
  for (const Candidate& candidate : candidates) {
    const std::string pattern = family_of(candidate.name);
    if (pattern.empty()) continue;
    Family& family = families.try_emplace(pattern, Family{pattern}).first->second;
    family.are_columns &= candidate.axes == 1 && pattern.ends_with('*');
    if (++family.members >= largest.members) largest = family;
  }
  return largest;
}

std::string hint_at_family(const Family& family) {
  if (family.members < 2) return "";
  const std::size_t star = family.pattern.find('*');
  return fmt::format(
      R"( If each "{}" is a sample, name that in "fields", with "ragged" if they differ. If each has rows, set "parts" to "{}".)",
      family.pattern, family.pattern.substr(0, star + 1));
}

void require_equal_rows(const File& file, std::span<const Candidate> candidates,
                        const Family& family) {
  const Candidate& first = candidates.front();
  const auto other = std::ranges::find_if(
      candidates, [&](const Candidate& each) { return each.rows != first.rows; });
  if (other == candidates.end()) return;
  throw DataError(fmt::format(
      R"({}: "{}" has {} rows but "{}" has {}. Name datasets with one row for each sample in "fields"; "stoker inspect" suggests keys.{}{})",
      file.known().path, other->name, format_count(other->rows), first.name,
      format_count(first.rows), hint_at_fields(file), hint_at_family(family)));
}

std::string first_home(const File& file, const SurveyRequest& request) {
  if (request.parts.empty()) return "";
  for (const std::string& name : first_names_of_homes(file, request)) {
    if (const auto homes = find_homes(file, {&name, 1}, request); !homes.empty())
      return homes.front().first;
  }
  throw DataError(fmt::format(
      R"({}: "parts" is "{}", which matches nothing. "stoker inspect" shows what a file holds.)",
      file.known().path, request.parts.names.front()));
}

}  // namespace

std::vector<std::string> arrays_for_defaults(const File& file, const std::string& home) {
  return home.empty() ? file.array_paths() : arrays_in_home(file, home);
}

DefaultFields default_fields(const File& file, const SurveyRequest& request) {
  const std::string home = first_home(file, request);
  DefaultFields result{.seen = arrays_for_defaults(file, home)};
  std::vector<Candidate> candidates;
  std::vector<std::string> left_out;
  for (std::size_t number = 0; number < result.seen.size(); ++number) {
    look_ahead(file, number, result.seen.size(),
               [&](std::size_t index) { return path_in_home(home, result.seen[index]); });
    std::string name = result.seen[number];
    const std::unique_ptr<Node> node = require_array(file, path_in_home(home, name));
    const ArrayFacts& facts = *node->array();
    if (!request.is_of_first_edition && !is_plain_dataset(name, *node)) continue;
    if (facts.dims.empty() ||
        (facts.element.kind != ElementType::Kind::kNumbers && !file.is_one_array())) {
      left_out.push_back(name);
    } else {
      candidates.push_back({name, facts.dims.size(),
                            facts.is_column_major ? facts.dims.back() : facts.dims.front()});
    }
  }
  std::ranges::sort(result.seen);
  if (candidates.empty()) {
    throw DataError(fmt::format(
        R"({}: there is no dataset of plain numbers. Name "fields"; "stoker inspect" shows what the file holds.{})",
        file.known().path, hint_at_fields(file)));
  }
  const Family family = largest_family(candidates);
  if (!request.patch) require_equal_rows(file, candidates, family);
  if (family.members >= kLeastFamily && !request.is_of_first_edition) {
    const std::string doubt = fmt::format(
        R"({}: {} datasets are named like "{}", and would be a field each. If that is meant, list them in "fields".{})",
        file.known().path, format_count(family.members), family.pattern, hint_at_family(family));
    if (!family.are_columns) throw DataError(doubt);
    result.warnings.push_back(doubt);
  }
  if (!left_out.empty()) {
    result.warnings.push_back(fmt::format(
        R"(without "fields", only arrays of plain numbers are read, which leaves out {}. Name those that you want.)",
        format_names(left_out)));
  }
  for (const Candidate& candidate : candidates) {
    result.fields.push_back(surveyed_field({.name = candidate.name == "." ? "data" : candidate.name,
                                            .dataset = candidate.name,
                                            .is_of_first_edition = request.is_of_first_edition},
                                           request.patch));
  }
  return result;
}

std::string warning_of_later_arrays(std::vector<std::string> names) {
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  return fmt::format(
      R"(without "fields", only the datasets of the first file or part are read, which leaves out {} of later ones. Name those that you want.)",
      format_names(names));
}

}  // namespace stoker
