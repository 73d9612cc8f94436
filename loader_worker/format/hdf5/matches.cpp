#include "loader_worker/format/hdf5/matches.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <sstream>

#include "loader_worker/format/hdf5/driver.hpp"

namespace stoker {
namespace {

// What the stars stand for, each followed by a slash.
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

// None if `path` is not a group.
std::vector<std::string> names_in(const Hdf5File& file, const std::string& path, Pulse& pulse) {
  struct Visit {
    Pulse& pulse;
    std::vector<std::string> names;
  } visit{pulse};
  const auto on_link = [](hid_t, const char* name, const H5L_info_t*, void* context) {
    static_cast<Visit*>(context)->pulse.step();
    static_cast<Visit*>(context)->names.emplace_back(name);
    return 0;
  };
  const Handle group(H5Gopen2(file.id(), path.empty() ? "/" : path.c_str(), H5P_DEFAULT));
  const bool has_failed =
      group && H5Literate(group.get(), H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, on_link, &visit) < 0;
  const std::string cause = has_failed ? hdf5_failure() : "";
  rethrow_driver_failure();
  if (has_failed) {
    throw DataError(
        fmt::format(R"({}: libhdf5 can't list "{}" ({}). It is probably damaged; restore it.)",
                    file.path(), path, cause));
  }
  std::ranges::sort(visit.names);
  return visit.names;
}

}  // namespace

std::vector<Match> find_matches(const Hdf5File& file, const std::string& pattern, Pulse& pulse) {
  std::vector<Match> matches(1);
  std::istringstream parts(pattern);
  for (std::string part; std::getline(parts, part, '/');) {
    if (part.empty()) continue;
    std::vector<Match> deeper;
    for (const Match& match : matches) {
      const std::string prefix = match.path.empty() ? "" : match.path + "/";
      pulse.step();
      if (part.find('*') == std::string::npos) {
        if (H5Lexists(file.id(), (prefix + part).c_str(), H5P_DEFAULT) > 0)
          deeper.push_back({prefix + part, match.stem});
        rethrow_driver_failure();
        continue;
      }
      for (const std::string& name : names_in(file, match.path, pulse)) {
        if (const auto stem = stem_of(name, part))
          deeper.push_back({prefix + name, match.stem + *stem});
      }
    }
    matches = std::move(deeper);
  }
  return matches;
}

}  // namespace stoker
