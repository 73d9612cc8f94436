#include "loader_worker/survey/merger.hpp"

#include <algorithm>
#include <map>

#include <fmt/format.h>
#include <filesystem>
#include "common/error.hpp"
#include "common/plan/permutation.hpp"
#include "common/protocol/encoding.hpp"
#include "common/text.hpp"
#include "loader_worker/array/catalog.hpp"
#include "loader_worker/survey/array_field.hpp"
#include "loader_worker/survey/default_fields.hpp"
#include "loader_worker/survey/field_joiner.hpp"
#include "loader_worker/survey/finder.hpp"
#include "loader_worker/survey/listed_field.hpp"
#include "loader_worker/survey/matches.hpp"
#include "loader_worker/survey/part_list.hpp"
#include "loader_worker/survey/row_agreement.hpp"

namespace stoker {
namespace {

// The layers of a field may differ in what they mean, so each has its own facts.
std::string prefix_of_layer(const FieldSpec& keys) {
  return keys.stacked.empty() ? "" : keys.dataset + ": ";
}

SurveyedField with_own_facts(SurveyedField wanted) {
  const std::string prefix = prefix_of_layer(wanted.keys);
  for (const auto& [fact, said] : std::exchange(wanted.keys.meaning.facts, {})) {
    if (fact.starts_with(prefix)) wanted.keys.meaning.facts[fact.substr(prefix.size())] = said;
  }
  return wanted;
}

// How a field's columns are chosen and ordered as they are read.
struct ColumnChoice {
  std::uint64_t hash = 0;  // 0 if they are as stored
  std::size_t axis = 0;    // of a row
};

ColumnChoice column_choice_of(const FieldJoiner& joiner, std::span<const PartOf> parts) {
  ColumnChoice choice;
  std::unordered_map<const Interpretation*, std::uint64_t> hashes;
  for (const PartOf& part : parts) {
    if (part->interpretation == kNoInterpretation) continue;
    const Interpretation& how = part.how();
    const auto [known, is_new] = hashes.try_emplace(&how);
    if (is_new) {
      const Recipe recipe = joiner.recipe_of(part);
      const Layout& layout = recipe.layout;
      if (recipe.runs != how.recipe.runs) {
        const std::string names = encode(how.columns);
        known->second = hash_bytes(std::as_bytes(std::span(names)));
        choice.axis = how.shape.size() - 1;
      } else if (layout.picked > 0) {
        known->second = hash_bytes(std::as_bytes(std::span(recipe.picks)));
        choice.axis = 0;
        for (std::uint32_t axis = 0; axis < layout.rank; ++axis)
          choice.axis +=
              layout.is_row_axis(axis) &&
              (layout.is_column_major ? axis > layout.picked_axis : axis < layout.picked_axis);
      }
    }
    if (known->second != 0)
      choice.hash = derive_key(
          {choice.hash, known->second, static_cast<std::uint64_t>(&part - parts.data())});
  }
  return choice;
}

class Merger {
 public:
  Merger(const Agenda& agenda, std::span<const Findings> all, Format& format, Pulse& pulse)
      : agenda_(agenda), all_(all), found_(agenda, all), format_(format), pulse_(pulse) {}

  Survey merge(int catalog_segment) {
    std::vector<std::string> left_out;
    for (const Findings& findings : all_) {
      for (std::size_t file = 0; file < findings.files.size(); ++file) {
        if (findings.is_counted[file]) catalog_.number_of(findings.files[file]);
      }
      left_out.insert(left_out.end(), findings.left_out.begin(), findings.left_out.end());
    }
    survey_.files = agenda_.files;
    survey_.serving_fields = agenda_.serving_fields;
    survey_.warnings = agenda_.warnings;
    if (!left_out.empty()) survey_.warnings.push_back(warning_of_later_arrays(left_out));
    list_parts(agenda_, found_, survey_);
    catalog_.set_parts(survey_.parts);
    const std::vector<std::uint64_t>& starts = survey_.parts.starts;
    are_parts_rows_ = !survey_.patch && survey_.rows + 1 == starts.size() &&
                      std::ranges::adjacent_find(starts) == starts.end();

    for (std::uint32_t field = 0; field < agenda_.fields.size(); ++field) add_field(field);
    for (std::uint32_t field = 0; field < agenda_.fields.size(); ++field) add_places(field);
    for (std::uint32_t field = 0; field < agenda_.fields.size(); ++field) serve_owner(field);
    for (std::uint32_t field = 0; field < agenda_.fields.size(); ++field) finish_stack(field);
    survey_.file_bytes = catalog_.file_bytes();
    survey_.catalog_bytes = catalog_.write(catalog_segment);
    return std::move(survey_);
  }

 private:
  const std::vector<std::string>& files_of(std::uint32_t field) const {
    return agenda_.groups[found_.group_of_field[field]].files;
  }

  Grain grain_of(const SurveyedField& wanted) const {
    if (wanted.keys.per == Per::kStream) return Grain::kStream;
    if (wanted.patch_axis || wanted.rows_are_parts) return Grain::kPart;
    return wanted.has_rows() || !wanted.keys.reads_files() ? Grain::kRow : Grain::kHome;
  }

  // Where each part is a row, a value for each can be read and pooled as rows are.
  void set_grain(Grain grain, Holding& holding) const {
    const std::size_t parts = survey_.parts.homes.size();
    const std::array<std::uint64_t, 4> rows{survey_.rows, parts, survey_.homes.size(), 1};
    const bool is_for_each_part =
        grain == Grain::kPart || (grain == Grain::kHome && !survey_.parts.is_by_axis);
    holding.rows = rows.at(static_cast<std::size_t>(grain));
    holding.is_windowed = grain == Grain::kRow;
    holding.grain = is_for_each_part && are_parts_rows_ ? Grain::kRow : grain;
  }

  void add_field(std::uint32_t number) {
    const FieldSpec& keys = agenda_.fields[number].keys;
    catalog_.begin_field();
    ++catalog_fields_;
    if (keys.info) {
      survey_.fields.push_back({.name = keys.name,
                                .dataset = keys.dataset,
                                .dtype = keys.info == Info::kMask ? DType::kBool : DType::kInt64,
                                .holding = {.form = Form::kInfo, .is_windowed = false}});
    } else if (keys.values || !keys.attribute.empty()) {
      add_listed_field(number);
    } else {
      add_array_field(number);
    }
    if (!keys.files.empty()) survey_.fields.back().files = files_of(number);
  }

  // By the names of the first field's matches, if those are what the map has; else of the parts.
  Grain find_named_values(const FieldSpec& keys, std::vector<ListedRun>& runs) const {
    NamedValues named(keys);
    const auto aliases_of = [](const PartOf& match) {
      const std::string stem = match->stem.substr(0, match->stem.size() - 1);
      return std::vector{stem, parent_of(match->name), last_name_of(parent_of(match->name))};
    };
    for (std::uint32_t field = 0; field < found_.parts.size(); ++field) {
      const std::vector<PartOf>& matches = found_.parts[field];
      if (matches.empty() || matches[0]->stem.empty()) continue;
      const bool is_of_part = !agenda_.request.parts.empty() &&
                              named.has(file_of_part(survey_, 0), name_of_part(survey_, 0), {});
      if (is_of_part ||
          !named.has(files_of(field)[matches[0]->file], matches[0]->name, aliases_of(matches[0])))
        continue;
      for (const PartOf& match : matches)
        runs.push_back(named.take(files_of(field)[match->file], match->name, aliases_of(match)));
      return Grain::kRow;
    }
    const PartNames& parts = agenda_.request.parts;
    const bool has_pattern =
        !parts.empty() && !parts.is_list && parts.names[0].find('*') != std::string::npos;
    for (std::uint64_t part = 0; part < survey_.parts.homes.size(); ++part) {
      const std::string& file = file_of_part(survey_, part);
      const std::string name = name_of_part(survey_, part);
      std::vector<std::string> aliases{name};
      if (name.empty()) aliases.push_back(std::filesystem::path(file).stem());
      if (const auto stem = has_pattern ? stem_of(name, parts.names[0]) : std::nullopt)
        aliases.push_back(stem->substr(0, stem->size() - 1));
      runs.push_back(named.take(file, name, aliases));
    }
    return Grain::kPart;
  }

  void add_listed_field(std::uint32_t number) {
    const FieldSpec& keys = agenda_.fields[number].keys;
    const std::vector<PartOf>& parts = found_.parts[number];
    Grain grain = grain_of(agenda_.fields[number]);
    std::vector<ListedRun> runs;
    runs.reserve(parts.size());
    for (const PartOf& part : parts) runs.push_back({&*part->attribute});
    if (keys.has_values_by_row()) {
      runs.push_back({&keys.values->values, 0, keys.values->values.shape.front()});
      if (runs[0].rows != survey_.rows) {
        throw SpecError(fmt::format(
            R"(field "{}": "values" has {}, but the stream has {} {}. Give one for each, or a map from the names of parts.)",
            keys.name, format_count(runs[0].rows), format_count(survey_.rows),
            survey_.patch ? "boxes" : "rows"));
      }
    } else if (keys.values) {
      grain = find_named_values(keys, runs);
    }
    ListedField field = join_listed_rows(keys, runs, [&](std::size_t run) {
      if (keys.values) return fmt::format(R"("values" of field "{}")", keys.name);
      return fmt::format(R"({}: the attribute "{}" of "{}")", files_of(number)[parts[run]->file],
                         keys.attribute, parts[run]->name.empty() ? "/" : parts[run]->name);
    });
    catalog_.set_listed_rows(field.bytes);
    field.survey.holding.form = Form::kListed;
    set_grain(grain, field.survey.holding);
    survey_.fields.push_back(std::move(field.survey));
  }

  void require_one_value(std::uint32_t number) const {
    const std::vector<PartOf>& parts = found_.parts[number];
    const auto content = [](const PartOf& part) {
      const Interpretation& how = part.how();
      return std::tie(part->content, part->lengths, how.shape, how.recipe.layout.is_column_major,
                      how.recipe.picks, how.columns, how.categories);
    };
    for (const PartOf& part : parts) {
      if (content(part) == content(parts.front())) continue;
      throw DataError(fmt::format(
          R"({}: "{}" differs from "{}" of {}, so it is not one value for the stream. Set "per" to "part", or give it "files" of its own.)",
          files_of(number)[part->file], part->name, parts.front()->name,
          files_of(number)[parts.front()->file]));
    }
  }

  void add_array_field(std::uint32_t number) {
    const SurveyedField wanted = with_own_facts(agenda_.fields[number]);
    std::span<const PartOf> parts = found_.parts[number];
    if (wanted.keys.per == Per::kStream) {
      if (parts.empty())
        throw DataError(fmt::format(R"({}: no part has "{}". Start its path with "/".)",
                                    files_of(number).front(), wanted.keys.dataset));
      require_one_value(number);
      parts = parts.first(1);
    }
    const FieldJoiner joiner(wanted, agenda_.request, files_of(number), parts);
    FieldSurvey& field = survey_.fields.emplace_back(joiner.survey());
    for (const auto& [fact, said] : std::exchange(field.meaning.facts, {}))
      field.meaning.facts[prefix_of_layer(wanted.keys) + fact] = said;
    set_grain(grain_of(wanted), field.holding);
    arrays_.add(joiner, wanted, parts, field);
    if (survey_.serving_fields > 0) column_choices_[number] = column_choice_of(joiner, parts);
    if (wanted.keys.part_axis)
      field.fingerprint =
          derive_key({*parts[0].how().recipe.layout.part_axis, parts[0].how().recipe.layout.axis});
    if (const auto loose = std::ranges::find_if(
            parts, [](const PartOf& part) { return part->has_unused_entries; });
        loose != parts.end()) {
      survey_.warnings.push_back(fmt::format(
          R"({}: the "offsets" of "{}" leave out its first or its last values. They need a start for each row, and then the end.)",
          files_of(number)[(*loose)->file], (*loose)->name));
    }
    for (std::uint64_t count = 0; const PartOf& part : parts) {
      const std::uint64_t sample = !is_sampled(++count) ? 0
                                   : part->sample       ? *part->sample
                                                        : take_sample(number, part);
      field.fingerprint = derive_key({field.fingerprint, part->rows, part->elements, sample});
      if (!part->lengths.empty())
        field.fingerprint ^= hash_bytes(std::as_bytes(std::span(part->lengths)));
    }
    list_shared_rows(wanted, parts, field);
  }

  // By which two streams tell whether they have samples in common. Many may share a constant.
  void list_shared_rows(const SurveyedField& wanted, std::span<const PartOf> parts,
                        FieldSurvey& field) const {
    const std::vector<std::uint64_t>& starts = survey_.parts.starts;
    if (wanted.patch_axis) {
      field.parts.clear();
      for (const PartOf& part : parts) {
        for (std::uint64_t index = 0; index < part->rows; ++index) {
          const std::size_t number = field.parts.size();
          field.parts.push_back({derive_key({part->key, index}), starts[number],
                                 starts[number + 1] - starts[number]});
        }
      }
    } else if (field.holding.grain != Grain::kRow ||
               (wanted.is_whole && !agenda_.request.parts.empty() &&
                wanted.keys.dataset.starts_with('/'))) {
      field.parts.clear();
    }
    std::ranges::sort(field.parts, {}, &ArrayRows::key);
  }

  std::uint64_t take_sample(std::uint32_t number, const PartOf& part) {
    const SurveyedField& wanted = agenda_.fields[number];
    const std::string& path = files_of(number)[part->file];
    if (!file_ || file_->known().path != path) file_ = format_.open(path, part->name);
    Interpreted array =
        Interpreter(*file_, agenda_.request).interpret(part->name, wanted, !part->stem.empty());
    if (array.rows != part->rows && wanted.keys.offsets.empty()) throw_file_changed(path);
    return sample_of_content(array);
  }

  void add_places(std::uint32_t number) {
    FieldSurvey& field = survey_.fields[number];
    if (field.holding.form != Form::kSparse) return;
    catalog_.begin_field();
    field.holding.places_field = catalog_fields_++;
    arrays_.add_places(found_.parts[number], field);
  }

  void serve_owner(std::uint32_t number) {
    const SurveyedField& servant = agenda_.fields[number];
    if (!servant.keys.stacked.empty() && servant.service == SurveyedField::Service::kNone)
      survey_.fields[number].holding.layers = {number};
    if (servant.service == SurveyedField::Service::kNone) return;
    const std::uint32_t owner = number - servant.places_after_owner;
    FieldSurvey& field = survey_.fields[owner];
    field.fingerprint = derive_key({field.fingerprint, survey_.fields[number].fingerprint});
    if (servant.service == SurveyedField::Service::kWhere) {
      field.where = number;
      require_same_columns(owner, number);
    } else {
      add_layer(owner, number);
    }
  }

  void require_same_columns(std::uint32_t owner, std::uint32_t mask) {
    const ColumnChoice own = column_choices_[owner];
    const ColumnChoice masks = column_choices_[mask];
    if (own.hash == masks.hash ||
        (masks.hash == 0 && own.axis >= survey_.fields[mask].shape.size()))
      return;
    throw DataError(fmt::format(
        R"(the columns of "{}" are chosen or ordered by their names, unlike those of "{}", its "where". Give that the same "columns".)",
        survey_.fields[owner].dataset, survey_.fields[mask].dataset));
  }

  // Their units may differ, but not where their values lie.
  void require_same_coordinates(std::uint32_t owner, std::uint32_t number) const {
    const std::string prefix = prefix_of_layer(agenda_.fields[number].keys);
    const FieldSurvey& field = survey_.fields[owner];
    for (const auto& [key, said] : survey_.fields[number].meaning.facts) {
      const std::string fact = key.substr(prefix.size());
      const auto first =
          field.meaning.facts.find(prefix_of_layer(agenda_.fields[owner].keys) + fact);
      const bool is_of_places = fact.starts_with("coordinate") || fact.starts_with("axis of ");
      if (!is_of_places || first == field.meaning.facts.end() || first->second == said) continue;
      throw DataError(fmt::format(
          R"("{}" has "{}" as its {}, but "{}" has "{}". Make them two fields, or set "join" to "position".)",
          survey_.fields[number].dataset, said, fact, field.dataset, first->second));
    }
  }

  bool have_same_shapes(std::uint32_t first, std::uint32_t second) const {
    const auto are_alike = [](const PartOf& ours, const PartOf& theirs) {
      return ours->rows == theirs->rows && ours->lengths == theirs->lengths &&
             (ours->interpretation == kNoInterpretation ||
              theirs->interpretation == kNoInterpretation ||
              ours.how().shape == theirs.how().shape);
    };
    return survey_.fields[first].holding.form == survey_.fields[second].holding.form &&
           survey_.fields[first].holding.array_axes == survey_.fields[second].holding.array_axes &&
           std::ranges::equal(found_.parts[first], found_.parts[second], are_alike);
  }

  void add_layer(std::uint32_t owner, std::uint32_t number) {
    FieldSurvey& field = survey_.fields[owner];
    const FieldSurvey& layer = survey_.fields[number];
    if (!have_same_shapes(owner, number) || layer.classes || layer.is_complex ||
        field.meaning.columns != layer.meaning.columns) {
      throw DataError(fmt::format(
          R"("{}" and "{}" can't be stacked, as that takes real numbers of one shape and the same columns; their rows are {} and {}. Make them two fields.)",
          field.dataset, layer.dataset, format_shape(field.shape), format_shape(layer.shape)));
    }
    require_same_coordinates(owner, number);
    field.holding.layers.push_back(number);
    field.meaning.facts.insert(layer.meaning.facts.begin(), layer.meaning.facts.end());
    field.usual_dtype = promote_dtypes(*field.usual_dtype, *layer.usual_dtype);
    field.is_scaled |= layer.is_scaled;
    field.chunk_rows = std::max(field.chunk_rows, layer.chunk_rows);
    field.chunk_bytes = std::max(field.chunk_bytes, layer.chunk_bytes);
    field.row_cost_bytes += layer.row_cost_bytes;
    field.needs_decoding |= layer.needs_decoding;
    field.needs_library |= layer.needs_library;
  }

  void finish_stack(std::uint32_t number) {
    FieldSurvey& field = survey_.fields[number];
    Holding& holding = field.holding;
    if (holding.layers.empty()) return;
    if (field.classes || field.is_complex)
      throw DataError(fmt::format(
          R"("{}" holds no real numbers, so it can't be stacked. Make it a field of its own.)",
          field.dataset));
    const std::uint64_t own_bytes = dtype_size(field.dtype);
    std::size_t with_gaps = 0;
    for (const std::uint32_t layer : holding.layers) {
      with_gaps += survey_.fields[layer].gap ? 1 : 0;
      field.dtype = promote_dtypes(field.dtype, survey_.fields[layer].dtype);
    }
    // In the other layers, what marks a gap may be a value.
    if (with_gaps > 0 && with_gaps < holding.layers.size() &&
        dtype_kind(field.dtype) != NumberKind::kFloat)
      field.dtype = promote_dtypes(field.dtype, DType::kInt32);
    field.gap = with_gaps > 0 ? gap_in(field.dtype) : std::nullopt;
    field.shape.push_back(holding.layers.size());
    field.chunk_bytes = field.chunk_bytes / own_bytes * dtype_size(field.dtype);
    holding.unit_bytes =
        holding.unit_bytes / own_bytes * dtype_size(field.dtype) * holding.layers.size();
  }

  const Agenda& agenda_;
  std::span<const Findings> all_;
  SortedFindings found_;
  Format& format_;
  Pulse& pulse_;
  std::unique_ptr<File> file_;  // the latest that was sampled
  Survey survey_;
  CatalogWriter catalog_;
  ArrayCataloguer arrays_{catalog_, survey_, pulse_};
  std::uint32_t catalog_fields_ = 0;
  bool are_parts_rows_ = false;
  std::unordered_map<std::uint32_t, ColumnChoice> column_choices_;
};

}  // namespace

Survey merge_findings(const Agenda& agenda, std::span<const Findings> findings, Format& format,
                      int catalog_segment, Pulse& pulse) {
  return Merger(agenda, findings, format, pulse).merge(catalog_segment);
}

}  // namespace stoker
