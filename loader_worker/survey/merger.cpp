#include "loader_worker/survey/merger.hpp"

#include <algorithm>
#include <map>

#include "common/plan/permutation.hpp"
#include "loader_worker/array/catalog.hpp"
#include "loader_worker/survey/field_joiner.hpp"
#include "loader_worker/survey/finder.hpp"
#include "loader_worker/survey/row_agreement.hpp"

namespace stoker {
namespace {

// A piece's values may take more room than its elements do.
void add_room(const Layout& layout, std::uint64_t value_bytes, FieldSurvey& field) {
  const std::uint64_t piece = layout.piece_bytes();
  field.chunk_bytes =
      std::max({field.chunk_bytes, piece,
                piece / layout.element.bytes * layout.element.values * value_bytes});
  field.needs_library |= layout.route == Route::kLibrary;
}

// These decide the order, which stored states rely on. So they go by a virtual dataset's own layout
// and not by its sources', and count two costly filters as read by libhdf5.
void add_costs(Layout layout, std::uint64_t rows, FieldSurvey& field) {
  if (std::ranges::any_of(layout.filters, is_bzip2_or_blosc2, &Filter::id))
    layout.route = Route::kLibrary;
  field.chunk_rows = std::max(field.chunk_rows, std::min(layout.efficient_rows(), rows));
  field.row_cost_bytes = std::max(field.row_cost_bytes, layout.row_cost_bytes());
  field.needs_decoding |= layout.is_decoded_whole || layout.efficient_rows() > 1 ||
                          layout.route == Route::kLibrary || layout.picked > 0;
}

class Merger {
 public:
  Merger(const Agenda& agenda, Format& format, Pulse& pulse)
      : agenda_(agenda), format_(format), pulse_(pulse) {}

  Survey merge(std::span<const Findings> all, int catalog_segment) {
    std::vector<std::vector<PartOf>> parts(agenda_.fields.size());
    for (const Findings& findings : all) {
      for (const FoundPart& part : findings.parts) parts[part.field].push_back({&findings, &part});
      for (std::size_t file = 0; file < findings.files.size(); ++file) {
        if (findings.is_counted[file]) catalog_.number_of(findings.files[file]);
      }
    }
    survey_.files = agenda_.files;
    survey_.rows = require_agreeing_rows(agenda_, parts);
    std::vector<const FileGroup*> groups(parts.size());
    for (const FileGroup& group : agenda_.groups) {
      for (const std::uint32_t field : group.fields) groups[field] = &group;
    }
    for (std::size_t field = 0; field < parts.size(); ++field)
      add_field(agenda_.fields[field], groups[field]->files, parts[field]);
    std::vector<std::uint64_t>& starts = survey_.file_starts;
    std::ranges::sort(starts);
    starts.erase(std::ranges::unique(starts).begin(), starts.end());
    survey_.file_bytes = catalog_.file_bytes();
    survey_.catalog_bytes = catalog_.write(catalog_segment);
    return std::move(survey_);
  }

 private:
  void add_field(const SurveyedField& wanted, const std::vector<std::string>& files,
                 std::span<const PartOf> parts) {
    const FieldJoiner joiner(wanted.keys, agenda_.request, files, parts);
    FieldSurvey& field = survey_.fields.emplace_back(joiner.survey());
    if (!wanted.keys.files.empty()) field.files = files;
    catalog_.begin_field();
    recipes_.clear();
    std::uint64_t row = 0;
    for (const PartOf& part : parts) {
      pulse_.step();
      if (row > 0 && part->file != (&part - 1)->part->file) survey_.file_starts.push_back(row);
      const Layout& layout = part.how().recipe.layout;
      catalog_.add_part(
          field.parts.emplace_back(Part{part->key, row, part->rows, layout.efficient_rows()}));
      row += part->rows;
      add_costs(layout, part->rows, field);
      const std::uint64_t sample = !is_sampled(field.parts.size()) ? 0
                                   : part->sample                  ? *part->sample
                                                  : take_sample(wanted, files, part);
      field.fingerprint = derive_key({field.fingerprint, part->rows, part->elements, sample});
      for (const FoundSlice& slice : part->slices) add_source(joiner, part, slice, field);
    }
    std::ranges::sort(field.parts, {}, &Part::key);
  }

  std::uint64_t take_sample(const SurveyedField& wanted, const std::vector<std::string>& files,
                            const PartOf& part) {
    if (!file_ || file_->known().path != files[part->file])
      file_ = format_.open(files[part->file], part->name);
    Interpreted array =
        Interpreter(*file_, agenda_.request).interpret(part->name, wanted, !part->stem.empty());
    if (array.rows != part->rows) throw_file_changed(files[part->file]);
    return sample_of_content(array);
  }

  void add_source(const FieldJoiner& joiner, const PartOf& part, const FoundSlice& slice,
                  FieldSurvey& field) {
    const Findings& findings = *part.findings;
    const Layout& layout =
        slice.layout ? findings.layouts[*slice.layout] : part.how().recipe.layout;
    add_room(layout, part.how().has_names ? sizeof(std::int64_t) : dtype_size(field.dtype), field);
    Source source{.rows = slice.rows,
                  .skipped_rows = slice.skipped_rows,
                  .stored_rows = slice.stored_rows,
                  .start = slice.address,
                  .recipe = recipe_number(joiner, part, layout),
                  .named_file = catalog_.number_of(findings.files[slice.named_file]),
                  .data_file = catalog_.number_of(findings.files[slice.data_file]),
                  .first_other_file = catalog_.file_count(),
                  .other_files = static_cast<std::uint32_t>(slice.other_files.size())};
    for (const std::uint32_t file : slice.other_files) catalog_.add_file(findings.files[file]);
    if (layout.route == Route::kChunked) {
      const auto [known, is_new] = index_starts_.try_emplace(
          derive_key({slice.key, layout.axis, layout.rank}), survey_.indexed_chunks);
      source.start = known->second;
      source.builds_index = is_new;
      survey_.indexed_chunks += is_new ? layout.chunk_count(slice.stored_rows) : 0;
      survey_.indexed_datasets += is_new ? 1 : 0;
    }
    catalog_.add_source(source, slice.name.empty() ? part->name : slice.name);
  }

  std::uint32_t recipe_number(const FieldJoiner& joiner, const PartOf& part, const Layout& layout) {
    const auto [known, is_new] = recipes_.try_emplace({&part.how(), &layout});
    if (!is_new) return known->second;
    Recipe recipe = joiner.recipe_of(part);
    const Layout own = std::exchange(recipe.layout, layout);
    recipe.layout.picked_axis = own.picked_axis;
    recipe.layout.picked = own.picked;
    return known->second = catalog_.number_of(recipe);
  }

  const Agenda& agenda_;
  Format& format_;
  Pulse& pulse_;
  std::unique_ptr<File> file_;  // the latest that was sampled
  Survey survey_;
  CatalogWriter catalog_;
  std::unordered_map<std::uint64_t, std::uint64_t> index_starts_;
  std::map<std::pair<const Interpretation*, const Layout*>, std::uint32_t> recipes_;  // of a field
};

}  // namespace

Survey merge_findings(const Agenda& agenda, std::span<const Findings> findings, Format& format,
                      int catalog_segment, Pulse& pulse) {
  return Merger(agenda, format, pulse).merge(findings, catalog_segment);
}

}  // namespace stoker
