#include "loader_worker/survey/file_list.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/error.hpp"
#include "loader_worker/survey/matches.hpp"

namespace stoker {
namespace {

constexpr std::string_view kWildcards = "*?[";

std::string escape_wildcards(const std::string& text) {
  std::string escaped;
  for (const char character : text) {
    if (character == '\\' || kWildcards.find(character) != std::string_view::npos) escaped += '\\';
    escaped += character;
  }
  return escaped;
}

// A run of wildcards of any kind is one star.
std::string with_plain_stars(const std::string& glob) {
  std::string plain;
  for (std::size_t at = 0; at < glob.size(); ++at) {
    const bool is_wild = kWildcards.find(glob[at]) != std::string_view::npos;
    if (glob[at] == '[') at = std::min(glob.find(']', at), glob.size());
    if (!is_wild || !plain.ends_with('*')) plain += is_wild ? '*' : glob[at];
  }
  return plain;
}

}  // namespace

FileList expand_files(const std::vector<std::string>& patterns, const SurveyRequest& request,
                      Store& store) {
  FileList files;
  for (const std::string& pattern : patterns) {
    const std::string path = resolve_path(pattern, request.directory);
    if (pattern.find_first_of(kWildcards) == std::string::npos || store.stamp(path)) {
      files.paths.push_back(path);
      continue;
    }
    std::vector<std::string> matches =
        store.list(resolve_path(pattern, escape_wildcards(request.directory)));
    if (matches.empty())
      throw DataError(fmt::format("{}: no file matches. Check the pattern.", path));
    sort_names(matches, request.sort);
    if (!std::ranges::is_sorted(matches, is_numerically_before)) files.ambiguous_glob = path;
    for (const std::string& match : matches) {
      files.paths.push_back(match);
      if (patterns.size() == 1)
        files.stems.push_back(stem_of(match, with_plain_stars(path)).value_or(match));
    }
  }
  return files;
}

bool leads_to(const std::string& pattern, const FileStamp& file, Store& store) {
  const auto is_the_file = [&](const std::string& path) {
    const std::optional<FileStamp> stamp = store.stamp(path);
    return stamp && stamp->is_of_same_file(file);
  };
  if (is_the_file(pattern)) return true;
  if (pattern.find_first_of(kWildcards) == std::string::npos) return false;
  // Brackets in the name of a folder that exists may be meant as they are.
  std::size_t plain = pattern.rfind('/');
  while (plain > 0 && !store.stamp(pattern.substr(0, plain))) plain = pattern.rfind('/', plain - 1);
  const std::string escaped = escape_wildcards(pattern.substr(0, plain)) + pattern.substr(plain);
  return std::ranges::any_of(store.list(escaped), is_the_file) ||
         (escaped != pattern && std::ranges::any_of(store.list(pattern), is_the_file));
}

}  // namespace stoker
