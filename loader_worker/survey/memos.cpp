#include "loader_worker/survey/memos.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "common/plan/permutation.hpp"
#include "common/protocol/documents.hpp"
#include "common/protocol/encoding.hpp"
#include "loader_worker/array/catalog.hpp"
#include "loader_worker/survey/disk_cache.hpp"

namespace stoker {
namespace {

// Fewer are surveyed in about the time that a worker takes to start.
constexpr std::size_t kLeastRememberedDatasets = 200;
constexpr std::size_t kLeastRememberedDistantDatasets = 8;

// Each file's path and stamp. Nothing if one is not as the catalog has it, or had changed so
// shortly before `read_from` that another change might have left the same times.
std::optional<std::string> describe_files(const Catalog& catalog,
                                          std::chrono::nanoseconds read_from, Store& store) {
  std::atomic<bool> are_all_same = true;
  store.for_each_file(catalog.files(), [&](const KnownFile& file) {
    if (are_all_same && (!was_at_rest(file.stamp, read_from) || stamp_of(file.path) != file.stamp))
      are_all_same = false;
  });
  if (!are_all_same) return std::nullopt;
  std::vector<KnownFile> files;
  files.reserve(catalog.files().count);
  for (std::uint32_t number = 0; number < catalog.files().count; ++number)
    files.push_back(catalog.file(number));
  return encode(files);
}

// Links may lead through files that the catalog doesn't list, so this says where they ended.
std::string describe_datasets(std::span<const Findings> findings, const Survey& survey) {
  std::uint64_t hash = 0;
  for (const Findings& found : findings) hash = derive_key({hash, found.origins});
  for (const FieldSurvey& field : survey.fields)
    hash = derive_key({hash, field.fingerprint, hash_bytes(std::as_bytes(std::span(field.parts)))});
  return fmt::format("{:016x}\n", hash);
}

bool is_still_true(const Catalog& catalog, Store& store) {
  const auto files =
      describe_files(catalog, std::chrono::system_clock::now().time_since_epoch(), store);
  return files && catalog.provenance().ends_with(*files);
}

// Whether all that the survey found lies in the named files themselves.
bool is_self_contained(std::span<const Findings> findings, const Catalog& catalog) {
  return std::ranges::none_of(findings, &Findings::has_followed_links) &&
         std::ranges::all_of(catalog.sources(), [&](const Source& source) {
           const Layout& layout = catalog.layout_of(source);
           // A filter that libhdf5 undoes may be a plug-in that has gone.
           return source.other_files == 0 &&
                  (layout.route != Route::kLibrary || !layout.is_decoded_whole);
         });
}

std::string key_of(const Memo& memo, const Catalog& catalog) {
  return fmt::format("{}:{}{}", memo.question().size(), memo.question(), catalog.provenance());
}

}  // namespace

std::string key_of_survey(const Agenda& agenda, const Format& format) {
  SurveyRequest request = agenda.request;
  request.directory.clear();
  request.files = agenda.files;
  request.memory_bytes = 0;
  // Entries hold structs as they lie in memory, so no other build may use them.
  return STOKER_VERSION " " + format.version() + encode(stamp_of("/proc/self/exe")) +
         encode(request) + encode(agenda.fields) + encode(agenda.groups);
}

// The value is the size of the report, the report and the catalog.
bool recall_survey(const Agenda& agenda, int catalog_segment, int report_segment, Store& store,
                   Format& format, Pulse& pulse) {
  const std::optional<DiskCache> cache = DiskCache::open(pulse);
  std::vector<std::byte> value;
  const auto room = [&](std::uint64_t bytes) {
    value.resize(bytes);
    return std::span(value);
  };
  if (!cache || !cache->find("survey\n" + agenda.key, room)) return false;
  std::uint64_t report_bytes = 0;
  std::memcpy(&report_bytes, value.data(), sizeof report_bytes);
  const auto parts = std::span(value).subspan(sizeof report_bytes);
  const auto fill = [](int segment, std::span<const std::byte> bytes) {
    grow_segment(segment, bytes.size());
    std::ranges::copy(bytes, Mapping(segment).bytes().begin());
  };
  fill(catalog_segment, parts.subspan(report_bytes));
  const Catalog catalog(catalog_segment);
  if (!is_still_true(catalog, store)) return false;
  store.for_each_file(catalog.files(),
                      [&](const KnownFile& file) { format.refuse_live_writer(file.path); });
  fill(report_segment, parts.first(report_bytes));
  return true;
}

void report_and_remember(const Agenda& agenda, std::span<const Findings> findings, Survey& survey,
                         int catalog_segment, int report_segment, Store& store, Pulse& pulse) {
  const std::optional<DiskCache> cache = DiskCache::open(pulse);
  std::optional<std::string> files;
  {
    // The provenance counts against "memory" even where there is none, so that the plan doesn't
    // depend on the cache.
    const Catalog catalog(catalog_segment);
    survey.catalog_bytes += agenda.key.size();
    for (std::uint32_t file = 0; file < catalog.files().count; ++file)
      survey.catalog_bytes += catalog.file(file).path.size() + sizeof(KnownFile);
    if (cache) files = describe_files(catalog, std::chrono::nanoseconds(agenda.start_ns), store);
  }
  survey.can_be_remembered = files.has_value();
  write_survey(report_segment, survey);
  if (!cache || !files) return;
  Catalog::set_provenance(catalog_segment,
                          agenda.key + describe_datasets(findings, survey) + *files);

  const Catalog catalog(catalog_segment);
  const std::size_t least =
      survey.is_distant ? kLeastRememberedDistantDatasets : kLeastRememberedDatasets;
  if (catalog.sources().size() < least || !is_self_contained(findings, catalog)) return;
  const Mapping report(report_segment);
  const std::uint64_t report_bytes = report.bytes().size();
  cache->store("survey\n" + agenda.key, {std::as_bytes(std::span(&report_bytes, 1)), report.bytes(),
                                         Mapping(catalog_segment).bytes()});
}

bool recall(const Memo& memo, std::span<std::byte> value, int catalog_segment, Pulse& pulse) {
  const std::optional<DiskCache> cache = DiskCache::open(pulse);
  return cache &&
         cache->find(key_of(memo, Catalog(catalog_segment)), [&](std::uint64_t) { return value; });
}

void remember(const Memo& memo, std::span<const std::byte> value, int catalog_segment, Store& store,
              Pulse& pulse) {
  const std::optional<DiskCache> cache = DiskCache::open(pulse);
  const Catalog catalog(catalog_segment);
  if (cache && is_still_true(catalog, store)) cache->store(key_of(memo, catalog), {value});
}

}  // namespace stoker
