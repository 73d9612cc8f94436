#include "loader_worker/survey/row_agreement.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "common/error.hpp"
#include "common/text.hpp"
#include "loader_worker/survey/matches.hpp"

namespace stoker {
namespace {

using Parts = std::span<const PartOf>;

constexpr std::uint64_t kMostRows = std::uint64_t{1} << 48;

[[noreturn]] void refuse_labels(const std::string& place, const std::string& dataset,
                                const std::string& other) {
  throw DataError(fmt::format(
      R"({}: the rows of "{}" have other labels or coordinates than those of "{}", or are in another order. Make them agree, or set "join" to "position".)",
      place, dataset, other));
}

std::ptrdiff_t stars_in(Parts parts) {
  return parts.empty() ? 0 : std::ranges::count(parts.front()->stem, '/');
}

const std::string& stem_in(const PartOf& part) {
  return part->stem;
}

class RowChecker {
 public:
  RowChecker(const Agenda& agenda, const std::vector<std::vector<PartOf>>& parts)
      : agenda_(agenda), parts_(parts) {
    for (std::uint32_t field = 0; field < parts.size(); ++field) {
      if (agenda.fields[field].has_rows()) fields_.push_back(field);
    }
  }

  std::uint64_t check() const {
    if (fields_.empty()) return 0;
    for (const FileGroup& group : agenda_.groups) check_group(group);
    const std::uint64_t rows = rows_in(fields_[0], parts_[fields_[0]]);
    for (const std::uint32_t field : fields_) {
      if (const std::uint64_t own = rows_in(field, parts_[field]); own != rows)
        refuse_lengths("in all their files", dataset(field), own, dataset(fields_[0]), rows);
    }
    const SurveyRequest& request = agenda_.request;
    if (request.is_of_first_edition) return rows;
    if (!request.sort) require_plain_order();
    if (!request.joins_by_position && agenda_.groups.size() > 1) require_same_labels();
    if (request.runs_across_parts) {
      for (const std::uint32_t field : fields_) require_unbroken_time(field);
    }
    return rows;
  }

 private:
  const std::string& dataset(std::uint32_t field) const {
    return agenda_.fields[field].keys.dataset;
  }

  std::string files_of(std::uint32_t field) const {
    const auto has_it = [&](const FileGroup& group) {
      return std::ranges::count(group.fields, field) > 0;
    };
    const std::vector<std::string>& files = std::ranges::find_if(agenda_.groups, has_it)->files;
    return files.front() + (files.size() > 1 ? " and the other files" : "");
  }

  std::uint64_t rows_in(std::uint32_t field, Parts parts) const {
    std::uint64_t rows = 0;
    for (const PartOf& part : parts) {
      if (part->rows > kMostRows - rows) {
        throw DataError(
            fmt::format(R"({}: "{}" claims {} rows. It is probably damaged; restore it.)",
                        part.findings->files[part->slices[0].named_file].path, dataset(field),
                        format_count(part->rows)));
      }
      rows += part->rows;
    }
    return rows;
  }

  Parts in_file(std::uint32_t field, std::uint32_t file) const {
    return std::ranges::equal_range(parts_[field], file, {},
                                    [](const PartOf& part) { return part->file; });
  }

  void check_group(const FileGroup& group) const {
    std::vector<std::uint32_t> fields = group.fields;
    std::erase_if(fields, [&](std::uint32_t field) { return !agenda_.fields[field].has_rows(); });
    if (fields.empty()) return;
    const std::uint32_t first = fields.front();
    for (std::uint32_t file = 0; file < group.files.size(); ++file) {
      const std::uint64_t rows = rows_in(first, in_file(first, file));
      std::map<std::ptrdiff_t, std::uint32_t> first_by_stars;
      for (const std::uint32_t field : fields) {
        const Parts parts = in_file(field, file);
        if (const std::ptrdiff_t stars = stars_in(parts); stars > 0) {
          const std::uint32_t other = first_by_stars.try_emplace(stars, field).first->second;
          require_same_matches(group.files[file], field, parts, other, in_file(other, file));
        }
        if (const std::uint64_t own = rows_in(field, parts); own != rows)
          refuse_lengths(group.files[file], dataset(field), own, dataset(first), rows);
      }
    }
    if (!parts_[first].empty()) return;
    throw DataError(fmt::format(
        R"({}{}: "{}" {}, so there is no sample. "stoker inspect" shows what a file holds.)",
        group.files.front(), group.files.size() > 1 ? " and the other files" : "", dataset(first),
        dataset(first).find('*') == std::string::npos ? "has no rows" : "matches no dataset"));
  }

  // With equal counts, one group that lacks an image and another that lacks a label would go
  // unnoticed.
  void require_same_matches(const std::string& path, std::uint32_t field, Parts parts,
                            std::uint32_t first, Parts first_parts) const {
    const auto [ours, theirs] = std::ranges::mismatch(parts, first_parts, {}, stem_in, stem_in);
    if (ours == parts.end() && theirs == first_parts.end()) return;
    const bool is_extra =
        ours != parts.end() && std::ranges::count(first_parts, (*ours)->stem, stem_in) == 0;
    const std::string& stem = (is_extra || theirs == first_parts.end() ? *ours : *theirs)->stem;
    throw DataError(fmt::format(
        R"({}: "{}" matches "{}", but "{}" has no match there. Every sample must have all fields.)",
        path, dataset(is_extra ? field : first), stem.substr(0, stem.size() - 1),
        dataset(is_extra ? first : field)));
  }

  // Fields with as many stars pair up by their stems.
  void require_plain_order() const {
    const auto differs = [&](std::uint32_t field) {
      return stars_in(parts_[field]) != stars_in(parts_[fields_[0]]);
    };
    if (!agenda_.request.relies_on_order && std::ranges::none_of(fields_, differs)) return;
    const auto is_out_of_order = [](const PartOf& part, const PartOf& next) {
      return part->file == next->file && part.home == next.home &&
             is_numerically_after(part->name, next->name);
    };
    for (const std::uint32_t field : fields_) {
      if (std::ranges::adjacent_find(parts_[field], is_out_of_order) != parts_[field].end())
        ask_for_sort(fmt::format(R"(the matches of "{}")", dataset(field)));
    }
  }

  static std::optional<RowDigest> labels_of(Parts parts) {
    RowDigest all = parts.front()->row_labels.value_or(RowDigest{RowDigest::Kind::kMatches});
    for (const PartOf& part : parts) {
      if (all.kind == RowDigest::Kind::kMatches && !part->stem.empty()) {
        all.add(part->stem);
      } else if (!part->row_labels || part->row_labels->kind != all.kind) {
        return std::nullopt;
      } else if (part.part != parts.front().part) {
        all.append(*part->row_labels);
      }
    }
    return all;
  }

  void require_same_labels() const {
    std::map<std::pair<RowDigest::Kind, std::ptrdiff_t>, std::pair<RowDigest, std::uint32_t>>
        firsts;
    for (const std::uint32_t field : fields_) {
      const std::optional<RowDigest> labels = labels_of(parts_[field]);
      if (!labels) continue;
      const auto& [first_labels, first] =
          firsts.try_emplace({labels->kind, stars_in(parts_[field])}, *labels, field).first->second;
      if (labels->contradicts(first_labels))
        refuse_labels(fmt::format("{}, beside {}", files_of(field), files_of(first)),
                      dataset(field), dataset(first));
    }
  }

  // From one part to the next, time must take a step like those within them. Months differ a bit.
  void require_unbroken_time(std::uint32_t field) const {
    const Parts parts = parts_[field];
    double usual = 0;
    double direction = 0;
    for (const PartOf& part : parts) {
      if (!part->row_labels || !part->row_labels->times) return;
      usual = std::max(usual, part->row_labels->times->longest_step);
      direction += part->row_labels->times->last - part->row_labels->times->first;
    }
    for (std::size_t next = 1; next < parts.size(); ++next) {
      const double step =
          parts[next]->row_labels->times->first - parts[next - 1]->row_labels->times->last;
      if (usual == 0) usual = std::abs(direction = step);  // each part has one moment
      const double forward = direction < 0 ? -step : step;
      if (forward > 0 && forward <= 1.5 * usual) continue;
      const PartOf& part = parts[next];
      throw DataError(fmt::format(
          R"({}: "{}" starts {:g} hours after the part before it ends, but its steps are of {:g} at most, so "across" would make windows over a break in time. List the files in order and with none missing, and leave rows out with "rows"; or set "join" to "position".)",
          part.findings->files[part->slices[0].named_file].path, dataset(field), step / 3600,
          usual / 3600));
    }
  }

  const Agenda& agenda_;
  const std::vector<std::vector<PartOf>>& parts_;
  std::vector<std::uint32_t> fields_;  // that have rows
};

}  // namespace

void refuse_lengths(const std::string& place, const std::string& dataset, std::uint64_t rows,
                    const std::string& first, std::uint64_t first_rows) {
  throw DataError(fmt::format(
      R"({}: "{}" has {} rows but "{}" has {}. Fields must have one row for each sample; "axis", "offsets", "per" or a field's own "files" may mend that.)",
      place, dataset, format_count(rows), first, format_count(first_rows)));
}

void RowLabelCheck::add(const std::string& dataset, Labels labels) {
  if (first_dataset_.empty()) {
    first_dataset_ = dataset;
    first_ = std::move(labels);
  } else if (!labels.node || !first_.node || labels.node->key() != first_.node->key()) {
    const RowDigest first = digest(first_dataset_, first_);
    if (digest(dataset, labels).contradicts(first)) refuse_labels(file_, dataset, first_dataset_);
  }
}

const RowDigest& RowLabelCheck::digest(const std::string& dataset, Labels& labels) try {
  const auto [known, is_new] = digests_.try_emplace(labels.node ? labels.node->key() : 0);
  if (is_new || !labels.node) known->second = digest_of_rows(labels);
  return known->second;
} catch (const Unreadable& refusal) {
  throw DataError(fmt::format(R"({}: the index of "{}" {})", file_, dataset, refusal.what()));
}

std::uint64_t require_agreeing_rows(const Agenda& agenda,
                                    const std::vector<std::vector<PartOf>>& parts) {
  return RowChecker(agenda, parts).check();
}

}  // namespace stoker
