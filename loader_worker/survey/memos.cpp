#include "loader_worker/survey/memos.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "common/plan/permutation.hpp"
#include "common/protocol/documents.hpp"
#include "common/spec/surveyed_fields.hpp"
#include "loader_worker/format/hdf5/driver.hpp"
#include "loader_worker/format/hdf5/file.hpp"
#include "loader_worker/survey/disk_cache.hpp"
#include "loader_worker/survey/file_list.hpp"
#include "loader_worker/survey/provenance.hpp"
#include "loader_worker/survey/surveyor.hpp"

namespace stoker {
namespace {

// Fewer are surveyed in about the time that a worker takes to start.
constexpr std::size_t kLeastRememberedDatasets = 200;

std::vector<std::string> every_named_file(const StreamSpec& spec, Pulse& pulse) {
  std::set<std::vector<std::string>> lists{spec.files};
  for (const auto& fields : {spec.fields, choosing_fields(spec).fields}) {
    for (const FieldSpec& field : fields) lists.insert(field.files);
  }
  std::vector<std::string> files;
  for (const std::vector<std::string>& patterns : lists) {
    std::ranges::move(expand_files(patterns, spec.directory, pulse), std::back_inserter(files));
    files.emplace_back(patterns == spec.files ? "of the stream" : "of a field");
  }
  return files;
}

// Links may lead through files that the catalog doesn't list, so this says where they ended.
std::string describe_datasets(const Survey& survey) {
  std::uint64_t hash = survey.virtual_sources;
  for (const FieldSurvey& field : survey.fields) {
    hash =
        derive_key({hash, field.fingerprint, hash_bytes(std::as_bytes(std::span(field.datasets)))});
  }
  return fmt::format("{:016x}\n", hash);
}

bool is_still_true(const Catalog& catalog, Pulse& pulse) {
  const auto files = describe_files(catalog, std::chrono::system_clock::now(), pulse);
  return files && catalog.provenance().ends_with(*files);
}

// The value is the size of the report, the report and the catalog.
bool recall_survey(const DiskCache& cache, const std::string& key, int catalog_segment,
                   int report_segment, Pulse& pulse) {
  std::vector<std::byte> value;
  const auto room = [&](std::uint64_t bytes) {
    value.resize(bytes);
    return std::span(value);
  };
  if (!cache.find(key, room)) return false;
  std::uint64_t report_bytes = 0;
  std::memcpy(&report_bytes, value.data(), sizeof report_bytes);
  const auto parts = std::span(value).subspan(sizeof report_bytes);
  const auto fill = [](int segment, std::span<const std::byte> bytes) {
    grow_segment(segment, bytes.size());
    std::ranges::copy(bytes, Mapping(segment).bytes().begin());
  };
  fill(catalog_segment, parts.subspan(report_bytes));
  const Catalog catalog(catalog_segment);
  if (!is_still_true(catalog, pulse)) return false;
  for (std::uint32_t file = 0; file < catalog.files().size(); ++file)
    refuse_live_writer(DataFile(catalog.path(file), pulse));
  fill(report_segment, parts.first(report_bytes));
  return true;
}

// Whether all that the survey found lies in the named files themselves.
bool is_self_contained(const Catalog& catalog) {
  return !has_looked_beyond_named_files() &&
         std::ranges::all_of(catalog.sources(), [&](const Source& source) {
           const Layout& layout = catalog.layout_of(source);
           // A filter that libhdf5 undoes may be a plug-in that has gone.
           return source.other_files == 0 &&
                  (layout.route != Route::kLibrary || !layout.is_decoded_whole);
         });
}

// The provenance counts against "memory" even where there is none, so that the plan doesn't depend
// on the cache.
Survey survey_with_room(const StreamSpec& spec, int catalog_segment, Pulse& pulse) {
  constexpr std::uint64_t kStatusBytes = 96;
  Survey survey = survey_files(spec, catalog_segment, pulse);
  const Catalog catalog(catalog_segment);
  for (std::uint32_t file = 0; file < catalog.files().size(); ++file)
    survey.catalog_bytes += 2 * catalog.path(file).size() + kStatusBytes;
  return survey;
}

std::string key_of(const Memo& memo, const Catalog& catalog) {
  return fmt::format("{}:{}{}", memo.question().size(), memo.question(), catalog.provenance());
}

}  // namespace

void survey_or_recall(const StreamSpec& spec, int catalog_segment, int report_segment,
                      Pulse& pulse) {
  const WallTime start = std::chrono::system_clock::now();
  const std::optional<DiskCache> cache = DiskCache::open(pulse);
  if (!cache) return write_survey(report_segment, survey_with_room(spec, catalog_segment, pulse));

  const std::vector<std::string> named = every_named_file(spec, pulse);
  const std::string request = describe_request(spec, named);
  const std::string key = "survey\n" + request;
  if (recall_survey(*cache, key, catalog_segment, report_segment, pulse)) return;

  empty_segment(catalog_segment);
  Survey survey = survey_with_room(spec, catalog_segment, pulse);
  const auto files = describe_files(Catalog(catalog_segment), start, pulse);
  survey.can_be_remembered = files && named == every_named_file(spec, pulse);
  if (files && survey.can_be_remembered) {
    Catalog::set_provenance(catalog_segment, request + describe_datasets(survey) + *files);
  }
  write_survey(report_segment, survey);

  const Catalog catalog(catalog_segment);
  if (!survey.can_be_remembered || catalog.sources().size() < kLeastRememberedDatasets ||
      !is_self_contained(catalog)) {
    return;
  }
  const Mapping report(report_segment);
  const std::uint64_t report_bytes = report.bytes().size();
  cache->store(key, {std::as_bytes(std::span(&report_bytes, 1)), report.bytes(),
                     Mapping(catalog_segment).bytes()});
}

bool recall(const Memo& memo, std::span<std::byte> value, int catalog_segment, Pulse& pulse) {
  const std::optional<DiskCache> cache = DiskCache::open(pulse);
  return cache &&
         cache->find(key_of(memo, Catalog(catalog_segment)), [&](std::uint64_t) { return value; });
}

void remember(const Memo& memo, std::span<const std::byte> value, int catalog_segment,
              Pulse& pulse) {
  const std::optional<DiskCache> cache = DiskCache::open(pulse);
  const Catalog catalog(catalog_segment);
  if (cache && is_still_true(catalog, pulse)) cache->store(key_of(memo, catalog), {value});
}

}  // namespace stoker
