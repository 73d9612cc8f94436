#include "loader_worker/survey/matches.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/error.hpp"
#include "loader_worker/convention/described.hpp"

namespace stoker {
namespace {

constexpr std::string_view kDigits = "0123456789";

// Takes a run of digits off `text`, and returns it without its leading zeros.
std::string_view take_number(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of(kDigits));
  text.remove_prefix(digits.size());
  return digits.substr(std::min(digits.find_first_not_of('0'), digits.size()));
}

std::string without_empty_names(const std::string& path) {
  std::string tidy;
  for (const char character : path) {
    if (character != '/' || (!tidy.empty() && tidy.back() != '/')) tidy += character;
  }
  if (tidy.ends_with('/')) tidy.pop_back();
  return tidy;
}

// A group that lists a name and can't find it would otherwise lose a sample in silence.
void require_unlisted(const File& file, std::string path, std::size_t listed_length) {
  std::unique_ptr<Node> group;
  std::string name;
  while (!group && path.size() > listed_length) {
    name = last_name_of(path);
    path = parent_of(path);
    group = file.find(path);
  }
  if (group && std::ranges::count(group->children(), name) == 0) return;
  throw DataError(
      fmt::format(R"({}: "{}" is listed, but can't be found. The file is damaged; restore it.)",
                  file.known().path, group ? join_path(path, name) : path));
}

}  // namespace

bool is_numerically_before(std::string_view first, std::string_view second) {
  const bool breaks_tie = first < second;
  while (!first.empty() && !second.empty()) {
    if (kDigits.find(first[0]) != std::string::npos &&
        kDigits.find(second[0]) != std::string::npos) {
      const std::string_view left = take_number(first);
      const std::string_view right = take_number(second);
      if (left != right) return std::pair(left.size(), left) < std::pair(right.size(), right);
    } else if (first[0] != second[0]) {
      return first.substr(0, 1) < second.substr(0, 1);
    } else {
      first.remove_prefix(1);
      second.remove_prefix(1);
    }
  }
  return first.empty() && (!second.empty() || breaks_tie);
}

bool is_numerically_after(std::string_view first, std::string_view second) {
  const std::size_t same = std::ranges::mismatch(first, second).in1 - first.begin();
  return is_numerically_before(second.substr(0, second.find('/', same)),
                               first.substr(0, first.find('/', same)));
}

void sort_names(std::vector<std::string>& names, std::optional<Sort> sort) {
  if (sort == Sort::kNumeric) {
    std::ranges::sort(names, is_numerically_before);
  } else {
    std::ranges::sort(names);
  }
}

std::optional<std::string> stem_of(std::string_view name, std::string_view pattern) {
  const std::size_t first_star = pattern.find('*');
  const std::size_t last_star = pattern.rfind('*');
  const std::string_view ending = pattern.substr(last_star + 1);
  if (name.size() < first_star + ending.size() ||
      !name.starts_with(pattern.substr(0, first_star)) || !name.ends_with(ending)) {
    return std::nullopt;
  }
  name = name.substr(first_star, name.size() - first_star - ending.size());
  std::string stem;
  for (std::size_t star = first_star; star != last_star;) {
    const std::size_t next = pattern.find('*', star + 1);
    const std::size_t found = name.find(pattern.substr(star + 1, next - star - 1));
    if (found == std::string_view::npos) return std::nullopt;
    stem.append(name.substr(0, found)).push_back('/');
    name.remove_prefix(found + next - star - 1);
    star = next;
  }
  return stem.append(name) + '/';
}

bool is_pattern(const File& file, const std::string& path) {
  return path.find('*') != std::string::npos && !file.find(path);
}

std::string head_of(const std::string& pattern) {
  const std::string tidy = without_empty_names(pattern);
  return tidy.substr(0, tidy.find('/', tidy.find('*')));
}

std::vector<std::string> names_under(const File& file, const std::string& head,
                                     std::optional<Sort> sort) {
  const std::unique_ptr<Node> group = file.find(parent_of(head));
  std::vector<std::string> names = group ? group->children() : std::vector<std::string>();
  const std::string last = last_name_of(head);
  std::erase_if(names, [&](const std::string& name) { return !stem_of(name, last); });
  sort_names(names, sort);
  if (const auto twice = std::ranges::adjacent_find(names); twice != names.end()) {
    throw DataError(fmt::format(R"({}: "{}" is listed twice. The file is damaged; restore it.)",
                                file.known().path, join_path(parent_of(head), *twice)));
  }
  return names;
}

namespace {

// `pattern` starts at `group`, whose stem is `stem`.
void match_below(const File& file, const std::string& group, const std::string& pattern,
                 std::span<const std::string> names, const std::string& stem,
                 std::optional<Sort> sort, const std::function<void(Match)>& visit) {
  const std::string head = head_of(pattern);
  const std::string rest = pattern.substr(std::min(head.size() + 1, pattern.size()));
  const std::string parent = without_empty_names(group + "/" + parent_of(head));
  const std::string plain_rest = rest.find('*') == std::string::npos ? rest : "";
  for (const std::string& name : names) {
    look_ahead(file, &name - names.data(), names.size(), [&](std::size_t index) {
      return without_empty_names(join_path(parent, names[index]) + "/" + plain_rest);
    });
    const std::string path = join_path(parent, name);
    const std::string own_stem = stem + *stem_of(name, last_name_of(head));
    if (rest.find('*') != std::string::npos) {
      if (!file.find(path)) require_unlisted(file, path, path.size());
      match_below(file, path, rest, names_under(file, join_path(path, head_of(rest)), sort),
                  own_stem, sort, visit);
      continue;
    }
    const std::string whole = rest.empty() ? path : join_path(path, rest);
    if (std::unique_ptr<Node> node = file.find(whole)) {
      visit({whole, own_stem, std::move(node)});
    } else {
      require_unlisted(file, whole, path.size());
    }
  }
}

}  // namespace

void for_each_match(const File& file, const std::string& pattern,
                    std::span<const std::string> names, std::optional<Sort> sort,
                    const std::function<void(Match)>& visit) {
  match_below(file, "", without_empty_names(pattern), names, "", sort, visit);
}

}  // namespace stoker
