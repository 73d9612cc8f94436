#include "loader_worker/survey/homes.hpp"

#include <fmt/format.h>
#include <set>
#include "common/error.hpp"
#include "common/text.hpp"
#include "loader_worker/convention/described.hpp"
#include "loader_worker/survey/matches.hpp"

namespace stoker {
namespace {

bool has_star(const PartNames& parts) {
  return !parts.is_list && parts.names.front().find('*') != std::string::npos;
}

[[noreturn]] void refuse_absent_part(const File& file, const std::string& name) {
  const std::unique_ptr<Node> group = file.find(parent_of(name));
  const auto nearest =
      nearest_name(last_name_of(name), group ? group->children() : std::vector<std::string>());
  throw DataError(fmt::format(
      R"({}: there is no part "{}". {})", file.known().path, name,
      nearest ? fmt::format(R"(Did you mean "{}"?)", join_path(parent_of(name), *nearest))
              : R"(Give a part's whole path. "stoker inspect" shows what a file holds.)"));
}

// `seen` has the groups, which links may reach again.
void list_arrays(const File& file, const std::string& home, const std::string& path,
                 std::set<std::uint64_t>& seen, std::vector<std::string>& arrays) {
  constexpr std::ptrdiff_t kDeepest = 256;
  const std::unique_ptr<Node> node = file.find(path.empty() ? home : join_path(home, path));
  if (!node || node->array() != nullptr) return arrays.push_back(path.empty() ? "." : path);
  if (!seen.insert(node->key()).second || std::ranges::count(path, '/') > kDeepest) return;
  for (const std::string& child : node->children())
    list_arrays(file, home, join_path(path, child), seen, arrays);
}

}  // namespace

bool is_for_each_home(const SurveyedField& field, const PartNames& parts) {
  const bool is_one_value = field.keys.per != Per::kStream && (field.is_whole || !field.has_rows());
  return field.keys.reads_files() && (is_in_home(field.keys.dataset, parts) ||
                                      (!parts.empty() && is_one_value && !field.rows_are_parts));
}

std::string path_in_home(const std::string& home, const std::string& path) {
  if (path == ".") return home;
  return path.starts_with('/') ? path
                               : join_path(home, path.starts_with("./") ? path.substr(2) : path);
}

std::vector<std::string> first_names_of_homes(const File& file, const SurveyRequest& request) {
  if (!has_star(request.parts)) return request.parts.names;
  const std::string head = head_of(request.parts.names.front());
  if (!file.find(parent_of(head))) refuse_absent_part(file, parent_of(head));
  return names_under(file, head, request.sort);
}

FoundHomes find_homes(const File& file, std::span<const std::string> names,
                      const SurveyRequest& request) {
  FoundHomes homes;
  if (has_star(request.parts)) {
    for_each_match(file, request.parts.names.front(), names, request.sort, [&](Match match) {
      homes.emplace_back(std::move(match.path), match.node->key());
    });
    return homes;
  }
  for (const std::string& name : names) {
    look_ahead(file, &name - names.data(), names.size(),
               [&](std::size_t index) { return names[index]; });
    const std::unique_ptr<Node> node = file.find(name);
    if (!node) refuse_absent_part(file, name);
    homes.emplace_back(name, node->key());
  }
  return homes;
}

std::vector<std::string> arrays_in_home(const File& file, const std::string& home) {
  std::vector<std::string> arrays;
  std::set<std::uint64_t> seen;
  list_arrays(file, home, "", seen, arrays);
  std::ranges::sort(arrays);
  return arrays;
}

}  // namespace stoker
