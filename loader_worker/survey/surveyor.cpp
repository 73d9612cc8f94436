#include "loader_worker/survey/surveyor.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "common/spec/surveyed_fields.hpp"
#include "common/text.hpp"
#include "loader_worker/survey/field_surveyor.hpp"
#include "loader_worker/survey/file_list.hpp"

namespace stoker {
namespace {

std::vector<FieldSpec> every_numeric_dataset(const Hdf5File& file) {
  std::vector<FieldSpec> fields;
  std::uint64_t rows = 0;
  for (const std::string& name : file.dataset_names()) {
    const DatasetFacts facts = examine_dataset(file.open_dataset(name).get());
    if (facts.dims.empty() || facts.elements.runs.empty()) continue;
    if (!fields.empty() && facts.dims.front() != rows) {
      throw DataError(fmt::format(
          R"({}: "{}" has {} rows but "{}" has {}. Name datasets with one row for each sample in "fields".)",
          file.path(), name, format_count(facts.dims.front()), fields.front().name,
          format_count(rows)));
    }
    rows = facts.dims.front();
    fields.push_back({name, name});
  }
  if (!fields.empty()) return fields;
  throw DataError(fmt::format(
      R"({}: there is no dataset of plain numbers. Name "fields"; "stoker inspect" shows what the file holds.)",
      file.path()));
}

[[noreturn]] void refuse_lengths(const std::string& place, const FieldSpec& field,
                                 std::uint64_t rows, const FieldSpec& first,
                                 std::uint64_t first_rows) {
  throw DataError(fmt::format(
      R"({}: "{}" has {} rows but "{}" has {}. Fields must have one row for each sample.)", place,
      field.dataset, format_count(rows), first.dataset, format_count(first_rows)));
}

// With equal counts, one group that lacks an image and another that lacks a label would go
// unnoticed.
void require_same_matches(const std::string& path, const FieldSpec& field,
                          const std::vector<std::string>& stems, const FieldSpec& first,
                          const std::vector<std::string>& first_stems) {
  if (std::ranges::count(field.dataset, '*') != std::ranges::count(first.dataset, '*')) return;
  const auto [ours, theirs] = std::ranges::mismatch(stems, first_stems);
  if (ours == stems.end() && theirs == first_stems.end()) return;
  const bool is_extra = ours != stems.end() && std::ranges::count(first_stems, *ours) == 0;
  const std::string& stem = is_extra || theirs == first_stems.end() ? *ours : *theirs;
  throw DataError(fmt::format(
      R"({}: "{}" matches "{}", but "{}" has no match there. Every sample must have all fields.)",
      path, (is_extra ? field : first).dataset, stem.substr(0, stem.size() - 1),
      (is_extra ? first : field).dataset));
}

// Fields that share their files, each of which is opened once.
void survey_together(std::span<FieldSurveyor* const> fields, const std::vector<std::string>& paths,
                     Pulse& pulse) {
  const FieldSpec& first = fields.front()->spec();
  for (const std::string& path : paths) {
    const Hdf5File file(path, pulse, first.dataset);
    const FieldSurveyor::Added expected = fields.front()->add_file(file);
    for (FieldSurveyor* field : fields.subspan(1)) {
      const FieldSurveyor::Added added = field->add_file(file);
      if (!added.stems.empty() && !expected.stems.empty()) {
        require_same_matches(path, field->spec(), added.stems, first, expected.stems);
      }
      if (added.rows != expected.rows)
        refuse_lengths(path, field->spec(), added.rows, first, expected.rows);
    }
  }
  if (fields.front()->rows() > 0) return;
  throw DataError(fmt::format(
      R"({}{}: "{}" {}, so there is no sample. "stoker inspect" shows what a file holds.)",
      paths.front(), paths.size() > 1 ? " and the other files" : "", first.dataset,
      first.dataset.find('*') == std::string::npos ? "has no rows" : "matches no dataset"));
}

}  // namespace

Survey survey_files(const StreamSpec& spec, int catalog_segment, Pulse& pulse) {
  Survey survey{.files = expand_files(spec.files, spec.directory, pulse)};
  std::vector<FieldSpec> specs = spec.fields;
  if (specs.empty()) specs = every_numeric_dataset(Hdf5File(survey.files.front(), pulse));
  std::ranges::copy(choosing_fields(spec).fields, std::back_inserter(specs));

  CatalogWriter catalog(specs.size());
  std::vector<FieldSurveyor> fields;
  fields.reserve(specs.size());
  std::map<std::vector<std::string>, std::vector<FieldSurveyor*>> by_files;
  for (const FieldSpec& field : specs)
    by_files[field.files].push_back(&fields.emplace_back(field, survey, catalog, pulse));
  for (const auto& [patterns, together] : by_files) {
    survey_together(together,
                    patterns.empty() ? survey.files : expand_files(patterns, spec.directory, pulse),
                    pulse);
  }

  survey.rows = fields.front().rows();
  for (FieldSurveyor& field : fields) {
    if (field.rows() != survey.rows) {
      refuse_lengths("in all their files", field.spec(), field.rows(), specs.front(), survey.rows);
    }
    field.finish();
  }
  std::ranges::sort(survey.file_starts);
  survey.file_starts.erase(std::ranges::unique(survey.file_starts).begin(),
                           survey.file_starts.end());
  survey.file_bytes = catalog.file_bytes();
  survey.catalog_bytes = catalog.write(catalog_segment);
  return survey;
}

}  // namespace stoker
