#include "client/opening/inherited_rows.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "client/opening/opening.hpp"
#include "common/error.hpp"
#include "common/spec/surveyed_fields.hpp"

namespace stoker {
namespace {

enum class Overlap : std::uint8_t { kSame, kWithinParent, kPartial, kNone };

// Each holds one field's datasets, which are known by their files' inodes.
Overlap overlap_of(const Survey& own, const Survey& parent) {
  const auto& ours = own.fields.front().parts;
  const auto& theirs = parent.fields.front().parts;
  const auto is_in_same_place = [](const ArrayRows& first, const ArrayRows& second) {
    return first.key == second.key && first.first_row == second.first_row;
  };
  if (!ours.empty() && std::ranges::equal(ours, theirs, is_in_same_place)) return Overlap::kSame;
  const auto is_shared = [&](const ArrayRows& dataset) {
    return std::ranges::binary_search(theirs, dataset.key, {}, &ArrayRows::key);
  };
  if (std::ranges::none_of(ours, is_shared)) return Overlap::kNone;
  return std::ranges::all_of(ours, is_shared) ? Overlap::kWithinParent : Overlap::kPartial;
}

class FileComparer {
 public:
  FileComparer(const std::shared_ptr<DaemonLink>& daemon, const StreamSpec& spec,
               const StreamOptions& options)
      : daemon_(daemon), spec_(spec), options_(options) {}

  Overlap overlap() const {
    // A field with files of its own says nothing of the stream's.
    std::vector<FieldSpec> fields;
    const auto merit = [&](const FieldSpec& field) {
      const bool is_of_parts = spec_.parts.empty() || !field.dataset.starts_with('/');
      if (!field.files.empty() || !field.reads_files() || !field.attribute.empty() || !is_of_parts)
        return 0;
      return field.per == Per::kRow ? 2 : field.per == Per::kPart && !field.part_axis ? 1 : 0;
    };
    if (const auto field = std::ranges::max_element(spec_.fields, {}, merit);
        field != spec_.fields.end() && merit(*field) > 0) {
      fields.push_back(*field);
      fields.back().where.clear();
    }
    const Survey own = survey(spec_.files, fields);
    const std::vector<std::string>& parents_files = spec_.samples.files_of_rows;
    if (own.files == parents_files) return Overlap::kSame;
    if (fields.empty()) fields.push_back({own.fields.front().name, own.fields.front().dataset});
    if (const auto parent = survey_if_readable(parents_files, fields))
      return overlap_of(own, *parent);
    // The parent's files lack that dataset, or are gone: a trained model doesn't need them.
    const std::set<std::string> names(parents_files.begin(), parents_files.end());
    const auto is_named = [&](const std::string& file) { return names.contains(file); };
    return std::ranges::any_of(own.files, is_named) ? Overlap::kPartial : Overlap::kNone;
  }

  bool has_row_mask() const {
    const ChoosingFields choosing = choosing_fields(spec_);
    if (!choosing.row_mask) return false;
    const FieldSpec& mask = choosing.fields[*choosing.row_mask];
    return mask.files.empty() && mask.reads_files() && survey_if_readable(spec_.files, {mask});
  }

 private:
  Survey survey(const std::vector<std::string>& files, const std::vector<FieldSpec>& fields) const {
    StreamSpec spec = spec_;
    spec.files = files;
    spec.fields = fields;
    spec.samples = {};
    if (!fields.empty() && fields.front().per == Per::kRow && fields.front().attribute.empty())
      spec.samples.patch = spec_.samples.patch;
    Crew crew(daemon_, spec, options_);
    start_surveying(crew, spec);
    return run_survey(crew, spec);
  }

  std::optional<Survey> survey_if_readable(const std::vector<std::string>& files,
                                           const std::vector<FieldSpec>& fields) const {
    try {
      return survey(files, fields);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kSpec && error.kind() != ErrorKind::kData) throw;
      return std::nullopt;
    }
  }

  const std::shared_ptr<DaemonLink>& daemon_;
  const StreamSpec& spec_;
  const StreamOptions& options_;
};

[[noreturn]] void refuse(std::string_view cause) {
  throw SpecError(fmt::format(
      R"(this stream is derived from one with "rows", and {}. Say its "rows", or null (None in Python) for every row.)",
      cause));
}

}  // namespace

void settle_inherited_rows(const std::shared_ptr<DaemonLink>& daemon, StreamSpec& spec,
                           const StreamOptions& options) {
  SampleSpec& samples = spec.samples;
  if (samples.files_of_rows.empty()) return;
  const FileComparer comparer(daemon, spec, options);
  const Overlap overlap = comparer.overlap();
  if (overlap == Overlap::kNone) {
    if (comparer.has_row_mask())
      refuse(fmt::format(R"(its other files have "{}" too)", samples.row_mask->dataset));
    samples.clear_rows();
    samples.declines_rows = true;
    return;
  }
  // A field goes with its file. A list counts across all the files.
  const bool follows_files =
      samples.row_mask && samples.row_mask->files.empty() && !samples.row_mask->has_values_by_row();
  if (overlap != Overlap::kSame && !(overlap == Overlap::kWithinParent && follows_files))
    refuse("has some of the same files, but not just those in the same order");
  samples.files_of_rows.clear();
}

}  // namespace stoker
