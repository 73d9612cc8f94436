#include "loader_worker/survey/agenda.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <numeric>
#include <unordered_set>

#include "common/error.hpp"
#include "common/text.hpp"
#include "loader_worker/array/grid.hpp"
#include "loader_worker/convention/interpret.hpp"
#include "loader_worker/survey/default_fields.hpp"
#include "loader_worker/survey/file_list.hpp"
#include "loader_worker/survey/homes.hpp"
#include "loader_worker/survey/matches.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kLeastNamesInErrand = 500;
// On distant storage each name costs round trips, and an errand's start about as much as these.
constexpr std::uint64_t kLeastDistantNamesInErrand = 4;
constexpr std::uint64_t kMostDistantErrands = 48;  // one for each worker that there may be
// With more files than this, each is a fine enough share.
constexpr std::size_t kMostSharedFiles = 16;

// Two globs whose matches have nothing in common don't claim to pair up by name.
void require_same_stems(const FileList& ours, const FileList& theirs) {
  const std::unordered_set<std::string_view> known(theirs.stems.begin(), theirs.stems.end());
  const auto is_known = [&](const std::string& stem) { return known.contains(stem); };
  if (ours.stems.size() != theirs.stems.size() || std::ranges::none_of(ours.stems, is_known))
    return;
  const std::size_t place =
      std::ranges::mismatch(ours.stems, theirs.stems).in1 - ours.stems.begin();
  if (place == ours.stems.size()) return;
  throw DataError(fmt::format(
      R"({} would be paired with {}, though other files have the same names. Supply the missing ones, or set "join" to "position".)",
      ours.paths[place], theirs.paths[place]));
}

// How many errands a file with so many names is worth.
std::uint64_t shares_for(std::uint64_t names, const Agenda& agenda, const FileGroup& group,
                         bool is_distant) {
  // Only the first errand takes these, so it must not matter where the file is.
  const bool has_given_offsets = std::ranges::any_of(group.fields, [&](std::uint32_t field) {
    const std::vector<FieldSpec>& offsets = agenda.fields[field].keys.offsets;
    return !offsets.empty() && offsets.front().values;
  });
  const std::uint64_t openers =
      is_distant && !has_given_offsets ? kMostDistantErrands / group.files.size() : 0;
  return std::max(names / kLeastNamesInErrand,
                  std::min(names / kLeastDistantNamesInErrand, openers));
}

void share_out_file(Agenda& agenda, Errand whole, std::uint64_t most, Store& store,
                    Format& format) {
  const FileGroup& group = agenda.groups[whole.group];
  std::unique_ptr<File> file;
  const PartNames& parts = agenda.request.parts;
  if (group.has_homes) {
    file = format.open(group.files[whole.first_file], "");
    whole.part_names = first_names_of_homes(*file, agenda.request);
  }
  std::uint64_t longest = whole.part_names ? whole.part_names->size() : 0;
  for (const std::uint32_t field : group.fields) {
    const std::string& path = agenda.fields[field].keys.dataset;
    if (path.find('*') == std::string::npos || is_in_home(path, parts) ||
        whole.names.contains(head_of(path)))
      continue;
    if (!file) file = format.open(group.files[whole.first_file], path);
    const auto& names = whole.names[head_of(path)] =
        names_under(*file, head_of(path), agenda.request.sort);
    longest = std::max(longest, names.size());
  }
  const std::uint64_t shares = std::clamp<std::uint64_t>(
      shares_for(longest, agenda, group, file && store.is_distant(file->known())), 1, most);
  for (std::uint64_t share = 0; share < shares; ++share) {
    Errand errand{whole.group, whole.first_file, whole.end_file, share == 0};
    errand.earlier_names = share_start(longest, share, shares);
    const auto share_of = [&](std::vector<std::string>& names) {
      const auto start = [&](std::uint64_t part) {
        return std::move_iterator(
            names.begin() + static_cast<std::ptrdiff_t>(share_start(names.size(), part, shares)));
      };
      return std::vector(start(share), start(share + 1));
    };
    for (auto& [head, names] : whole.names) errand.names[head] = share_of(names);
    if (whole.part_names) errand.part_names = share_of(*whole.part_names);
    agenda.errands.push_back(std::move(errand));
  }
}

}  // namespace

void ask_for_sort(const std::string& what) {
  throw SpecError(fmt::format(
      R"({} come in one order by their bytes (10 before 2) and in another by their numbers, and rows are paired by position. Set "sort" to "numeric" or "bytes".)",
      what));
}

Agenda list_files(const SurveyRequest& request, Store& store) {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  Agenda agenda{.request = request, .start_ns = std::chrono::nanoseconds(now).count()};
  agenda.fields = std::exchange(agenda.request.delivered, {});
  // A stand-in for those that plan_errands will list.
  if (agenda.fields.empty()) agenda.fields.emplace_back();
  std::ranges::move(std::exchange(agenda.request.choosing, {}), std::back_inserter(agenda.fields));
  agenda.serving_fields = request.serving.size();
  std::ranges::move(std::exchange(agenda.request.serving, {}), std::back_inserter(agenda.fields));

  std::map<std::vector<std::string>, std::vector<std::uint32_t>> by_patterns;
  const auto is_paired = [&](std::uint32_t field) {
    return agenda.fields[field].keys.per != Per::kStream && agenda.fields[field].keys.reads_files();
  };
  for (std::uint32_t field = 0; field < agenda.fields.size(); ++field)
    by_patterns[agenda.fields[field].keys.files].push_back(field);

  const FileList own = expand_files(request.files, request, store);
  agenda.files = own.paths;
  if (request.relies_on_order && !request.sort && !own.ambiguous_glob.empty())
    ask_for_sort("the matches of " + own.ambiguous_glob);
  const auto paired_lists = std::ranges::count_if(
      by_patterns, [&](const auto& list) { return std::ranges::any_of(list.second, is_paired); });
  std::optional<FileList> first;
  for (auto& [patterns, fields] : by_patterns) {
    const FileList files = patterns.empty() ? own : expand_files(patterns, request, store);
    if ((paired_lists > 1 || request.relies_on_order) && !request.is_of_first_edition &&
        std::ranges::any_of(fields, is_paired)) {
      if (!request.sort && !files.ambiguous_glob.empty())
        ask_for_sort("the matches of " + files.ambiguous_glob);
      if (first && !request.joins_by_position) require_same_stems(files, *first);
      if (!first) first = files;
    }
    const bool has_homes = std::ranges::any_of(fields, [&](std::uint32_t field) {
      return is_for_each_home(agenda.fields[field], request.parts);
    });
    agenda.groups.push_back({files.paths, std::move(fields), has_homes});
  }
  if (!request.parts.empty() && std::ranges::none_of(agenda.groups, &FileGroup::has_homes))
    agenda.groups.front().has_homes = true;
  return agenda;
}

void plan_errands(Agenda& agenda, Store& store, Format& format) {
  if (agenda.fields.front().keys.dataset.empty()) {
    DefaultFields defaults = default_fields(*format.open(agenda.files.front(), ""), agenda.request);
    const std::vector<SurveyedField>& listed = defaults.fields;
    agenda.seen_by_default = std::move(defaults.seen);
    agenda.warnings = std::move(defaults.warnings);
    agenda.fields.erase(agenda.fields.begin());
    agenda.fields.insert(agenda.fields.begin(), listed.begin(), listed.end());
    for (FileGroup& group : agenda.groups) {
      for (std::uint32_t& field : group.fields) field += listed.size() - 1;
    }
    std::vector<std::uint32_t>& first = agenda.groups.front().fields;
    first.insert(first.begin(), listed.size() - 1, 0);
    std::iota(first.begin(), first.begin() + std::ssize(listed), 0);
  }
  // Only a stream with hundreds of lists of files has more errands than the board has room for.
  const std::uint64_t most = std::max<std::uint64_t>(1, kMostErrands / 2 / agenda.groups.size());
  for (std::uint32_t group = 0; group < agenda.groups.size(); ++group) {
    const std::uint64_t files = agenda.groups[group].files.size();
    const std::uint64_t shares = std::min(files, most);
    for (std::uint64_t share = 0; share < shares; ++share) {
      const Errand errand{group, static_cast<std::uint32_t>(share_start(files, share, shares)),
                          static_cast<std::uint32_t>(share_start(files, share + 1, shares))};
      if (files <= std::min(kMostSharedFiles, most)) {
        share_out_file(agenda, errand, most / files, store, format);
      } else {
        agenda.errands.push_back(errand);
      }
    }
  }
}

}  // namespace stoker
