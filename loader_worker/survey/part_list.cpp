#include "loader_worker/survey/part_list.hpp"

#include <fmt/format.h>
#include <numeric>
#include "common/error.hpp"
#include "common/plan/parts.hpp"
#include "common/plan/permutation.hpp"
#include "common/text.hpp"
#include "loader_worker/survey/finder.hpp"
#include "loader_worker/survey/homes.hpp"
#include "loader_worker/survey/matches.hpp"
#include "loader_worker/survey/row_agreement.hpp"

namespace stoker {
namespace {

class PartLister {
 public:
  PartLister(const Agenda& agenda, const SortedFindings& found, Survey& survey)
      : agenda_(agenda),
        request_(agenda.request),
        found_(found),
        survey_(survey),
        list_(survey.parts) {}

  void list() {
    choose_leader();
    survey_.homes = found_.homes[group_];
    if (group_ > 0 && files(group_) != agenda_.files) survey_.home_files = files(group_);
    if (survey_.homes.empty()) {
      throw DataError(fmt::format(
          R"({}: "parts" is "{}", which matches nothing. "stoker inspect" shows what a file holds.)",
          files(group_).front(), request_.parts.names.front()));
    }
    if (!request_.parts.empty()) check_homes();
    const std::uint64_t rows = require_agreeing_rows(agenda_, found_.parts);
    list_starts();
    for (std::uint32_t field = 0; field < agenda_.fields.size(); ++field)
      require_a_value_for_each(field, rows);
    request_.patch ? cut_into_boxes() : list_series();
    survey_.rows = list_.starts.back();
  }

 private:
  const std::vector<std::string>& files(std::uint32_t group) const {
    return agenda_.groups[group].files;
  }
  const std::string& dataset(std::uint32_t field) const {
    return agenda_.fields[field].keys.dataset;
  }

  bool has_rows_in_homes(std::uint32_t field) const {
    const SurveyedField& wanted = agenda_.fields[field];
    return wanted.has_rows() && (request_.parts.empty() || wanted.is_whole ||
                                 is_in_home(dataset(field), request_.parts));
  }

  bool has_two_axes(std::uint32_t field) const {
    const SurveyedField& wanted = agenda_.fields[field];
    return has_rows_in_homes(field) && (wanted.keys.part_axis || wanted.rows_are_parts);
  }

  // The first field with rows; one with two axes before that, and then one in the stream's files.
  void choose_leader() {
    const auto merit = [&](std::uint32_t field) {
      const FieldSpec& keys = agenda_.fields[field].keys;
      return std::tuple(has_two_axes(field), has_rows_in_homes(field),
                        agenda_.groups[found_.group_of_field[field]].has_homes,
                        keys.reads_files() && keys.per != Per::kStream, keys.files.empty());
    };
    std::uint32_t best = 0;
    for (std::uint32_t field = 1; field < agenda_.fields.size(); ++field)
      best = merit(field) > merit(best) ? field : best;
    if (has_rows_in_homes(best)) leader_ = best;
    group_ = found_.group_of_field[best];
    list_.is_by_axis = has_two_axes(best);
    if (request_.patch && !(leader_ && agenda_.fields[best].patch_axis))
      throw SpecError(R"("patch" has no field to cut. Name a dataset without "per".)");
  }

  struct Share {
    std::uint64_t parts = 0;
    std::uint64_t rows = 0;
  };

  std::vector<Share> shares_of_homes(std::uint32_t field) const {
    std::vector<Share> shares(found_.homes[found_.group_of_field[field]].size());
    for (const PartOf& part : found_.parts[field]) {
      shares[part.home].rows += part->rows;
      if (has_two_axes(field))
        shares[part.home].parts = agenda_.fields[field].rows_are_parts
                                      ? part->rows
                                      : part.how().recipe.layout.part_count();
    }
    for (const PartOf& part : found_.without_rows[field]) shares[part.home].parts = part->elements;
    return shares;
  }

  std::string place_of(std::uint32_t group, const Home& home) const {
    return home.name.empty() ? files(group)[home.file]
                             : fmt::format(R"({}, in "{}")", files(group)[home.file], home.name);
  }

  void check_homes() const {
    bool goes_by_position = request_.relies_on_order;
    std::vector<std::optional<std::uint32_t>> firsts(agenda_.groups.size());
    for (std::uint32_t field = 0; field < agenda_.fields.size(); ++field) {
      const SurveyedField& wanted = agenda_.fields[field];
      const std::uint32_t group = found_.group_of_field[field];
      if (!wanted.keys.reads_files() || wanted.keys.per == Per::kStream) continue;
      if (!is_in_home(dataset(field), request_.parts) &&
          (wanted.rows_are_parts || (wanted.has_rows() && !wanted.is_whole))) {
        goes_by_position = true;
      } else if (group != group_ && !request_.joins_by_position &&
                 !std::ranges::equal(found_.homes[group], survey_.homes, {}, &Home::name,
                                     &Home::name)) {
        throw DataError(fmt::format(
            R"({}: "{}" lies in other parts than those of {}. Make them agree, or set "join" to "position".)",
            files(group).front(), dataset(field), files(group_).front()));
      }
      if (!has_rows_in_homes(field)) continue;
      if (!firsts[group]) firsts[group] = field;
      require_same_rows(field, *firsts[group]);
    }
    const auto is_out_of_order = [](const Home& home, const Home& next) {
      return home.file == next.file && is_numerically_after(home.name, next.name);
    };
    if (goes_by_position && !request_.sort && !request_.parts.is_list &&
        std::ranges::adjacent_find(survey_.homes, is_out_of_order) != survey_.homes.end())
      ask_for_sort(fmt::format(R"(the matches of "{}")", request_.parts.names.front()));
  }

  void require_same_rows(std::uint32_t field, std::uint32_t first) const {
    const std::vector<Share> ours = shares_of_homes(field);
    const std::vector<Share> theirs = shares_of_homes(first);
    const auto [own, other] = std::ranges::mismatch(ours, theirs, {}, &Share::rows, &Share::rows);
    if (own == ours.end()) return;
    const std::uint32_t group = found_.group_of_field[field];
    refuse_lengths(place_of(group, found_.homes[group][own - ours.begin()]), dataset(field),
                   own->rows, dataset(first), other->rows);
  }

  // Where the parts of a field start, and then its end.
  std::vector<std::uint64_t> starts_of(std::uint32_t field,
                                       std::vector<std::uint64_t>* homes = nullptr) const {
    std::vector<std::uint64_t> starts{0};
    for (std::uint64_t home = 0; const auto [parts, rows] : shares_of_homes(field)) {
      require_room_for_findings(saturating_product(starts.size() + parts, 4 * sizeof home),
                                request_);
      const std::uint64_t count = has_two_axes(field) ? parts : 1;
      for (std::uint64_t part = 0; part < count; ++part)
        starts.push_back(starts.back() + rows / count);
      if (homes != nullptr) homes->resize(homes->size() + count, home++);
    }
    return starts;
  }

  void list_starts() {
    if (leader_) {
      list_.starts = starts_of(*leader_, &list_.homes);
      return;
    }
    list_.starts.resize(survey_.homes.size() + 1);
    std::iota(list_.starts.begin(), list_.starts.end(), 0);
    list_.homes = {list_.starts.begin(), list_.starts.end() - 1};
  }

  void require_a_value_for_each(std::uint32_t field, std::uint64_t rows) const {
    const SurveyedField& wanted = agenda_.fields[field];
    if (!wanted.keys.reads_files() || wanted.keys.per == Per::kStream) return;
    if (has_two_axes(field) && starts_of(field) != list_.starts) {
      throw DataError(fmt::format(
          R"("{}" and "{}" differ along their two axes. Fields must have one row for each sample.)",
          dataset(field), dataset(*leader_)));
    }
    std::uint64_t own = 0;
    for (const PartOf& part : found_.parts[field]) own += part->rows;
    const std::uint64_t needed = wanted.has_rows()       ? list_.starts.back()
                                 : wanted.rows_are_parts ? list_.homes.size()
                                                         : survey_.homes.size();
    if (own == needed && (!wanted.has_rows() || own == rows)) {
      if (wanted.rows_are_parts || (wanted.has_rows() && !leader_)) require_same_files(field);
      return;
    }
    throw DataError(fmt::format(
        R"({}: "{}" has {}, but there are {}. It needs one for each; "per": "stream" gives one value to all.)",
        files(found_.group_of_field[field]).front(), dataset(field), counted(own, "value"),
        counted(needed, "part")));
  }

  // Of a field with a row for each part.
  void require_same_files(std::uint32_t field) const {
    if (found_.group_of_field[field] != group_) return;
    for (std::uint64_t first = 0; const PartOf& part : found_.parts[field]) {
      const auto is_in_file = [&](std::uint64_t number) {
        return survey_.homes[list_.homes[number]].file == part->file;
      };
      const std::uint64_t start = std::exchange(first, first + part->rows);
      if (is_in_file(start) && is_in_file(first - 1)) continue;
      throw DataError(fmt::format(R"({}: "{}" has {} rows, which is not one for each part there.)",
                                  files(group_)[part->file], dataset(field),
                                  format_count(part->rows)));
    }
  }

  // Fields with files of their own may pass to another elsewhere.
  void list_series() {
    std::vector<std::uint64_t>& starts = survey_.series_starts = list_.starts;
    std::vector<bool> is_listed(agenda_.groups.size());
    is_listed[group_] = true;
    for (std::uint32_t field = 0; field < agenda_.fields.size(); ++field) {
      if (!has_rows_in_homes(field) || is_listed[found_.group_of_field[field]]) continue;
      is_listed[found_.group_of_field[field]] = true;
      std::ranges::copy(starts_of(field), std::back_inserter(starts));
    }
    std::ranges::sort(starts);
    starts.erase(std::ranges::unique(starts).begin(), starts.end());
    std::erase_if(starts,
                  [&](std::uint64_t row) { return row == 0 || row == list_.starts.back(); });
  }

  std::vector<std::uint64_t> dims_of(std::uint32_t field) const {
    std::vector<std::uint64_t> dims;
    for (const PartOf& part : found_.parts[field]) {
      const auto first = part.how().shape.begin() + part.how().patch_axis;
      for (std::uint64_t row = 0; row < part->rows; ++row)
        dims.insert(dims.end(), first, first + std::ssize(request_.patch->shape));
    }
    return dims;
  }

  void cut_into_boxes() {
    const std::size_t axes = request_.patch->shape.size();
    list_.dims = dims_of(*leader_);
    for (std::uint32_t field = 0; field < agenda_.fields.size(); ++field) {
      if (!agenda_.fields[field].patch_axis) continue;
      const std::vector<std::uint64_t> own = dims_of(field);
      const std::size_t part = (std::ranges::mismatch(own, list_.dims).in1 - own.begin()) / axes;
      if (part == list_.homes.size()) continue;
      throw DataError(fmt::format(
          R"({}: "patch" would cut {} of "{}" but {} of "{}". A box is the same in every field; check their "axis".)",
          place_of(group_, survey_.homes[list_.homes[part]]),
          format_shape(std::span(own).subspan(part * axes, axes)), dataset(field),
          format_shape(std::span(list_.dims).subspan(part * axes, axes)), dataset(*leader_)));
    }
    survey_.patch = request_.patch;
    list_.starts = box_starts(*request_.patch, list_.dims);
    if (list_.starts.back() == 0)
      throw DataError(
          fmt::format(R"("{}" is empty in every part, so there is no sample.)", dataset(*leader_)));
  }

  const Agenda& agenda_;
  const SurveyRequest& request_;
  const SortedFindings& found_;
  Survey& survey_;
  PartList& list_;
  std::optional<std::uint32_t> leader_;  // whose rows the parts have; without one, each is a row
  std::uint32_t group_ = 0;              // whose homes they have
};

}  // namespace

SortedFindings::SortedFindings(const Agenda& agenda, std::span<const Findings> all)
    : parts(agenda.fields.size()),
      without_rows(agenda.fields.size()),
      homes(agenda.groups.size()),
      group_of_field(agenda.fields.size()) {
  const bool files_are_homes = agenda.request.parts.empty();
  std::unordered_map<std::uint64_t, std::size_t> seen;
  for (std::uint32_t group = 0; group < agenda.groups.size(); ++group) {
    for (const std::uint32_t field : agenda.groups[group].fields) group_of_field[field] = group;
    for (std::uint32_t file = 0; files_are_homes && file < agenda.groups[group].files.size();
         ++file)
      homes[group].push_back({file});
  }
  for (const Findings& findings : all) {
    std::vector<Home>& own = homes[findings.group];
    const auto with_home = [&](const FoundPart& part) {
      const std::uint64_t home = part.home == kNoHome ? kNoHome : own.size() + part.home;
      return PartOf{&findings, &part, files_are_homes ? part.file : home};
    };
    for (const FoundPart& part : findings.parts) parts[part.field].push_back(with_home(part));
    for (const FoundPart& part : findings.without_rows)
      without_rows[part.field].push_back(with_home(part));
    for (std::size_t home = 0; home < findings.homes.size(); ++home) {
      const auto [first, is_new] = seen.try_emplace(
          derive_key({findings.group, findings.homes[home].file, findings.home_keys[home]}),
          own.size());
      own.push_back(findings.homes[home]);
      if (is_new) continue;
      throw DataError(fmt::format(
          R"({}: "{}" is another name of "{}", so its rows would come twice. List the "parts" without it.)",
          agenda.groups[findings.group].files[own.back().file], own.back().name,
          own[first->second].name));
    }
  }
}

void list_parts(const Agenda& agenda, const SortedFindings& found, Survey& survey) {
  PartLister(agenda, found, survey).list();
}

}  // namespace stoker
