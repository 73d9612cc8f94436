#include "loader_worker/survey/field_surveyor.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "common/plan/permutation.hpp"
#include "common/text.hpp"
#include "loader_worker/format/hdf5/driver.hpp"
#include "loader_worker/format/hdf5/matches.hpp"
#include "loader_worker/format/hdf5/other_files.hpp"
#include "loader_worker/survey/dataset_identity.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kMostRows = std::uint64_t{1} << 48;

}  // namespace

FieldSurveyor::FieldSurveyor(FieldSpec spec, Survey& survey, CatalogWriter& catalog, Pulse& pulse)
    : spec_(std::move(spec)),
      survey_(survey),
      catalog_(catalog),
      pulse_(pulse),
      index_(survey.fields.size()) {
  survey.fields.push_back({spec_.name, spec_.dataset});
}

FieldSurveyor::Added FieldSurveyor::add_file(const Hdf5File& file) {
  catalog_.number_of(file_holding(file.id()));  // even if it has no rows: it may gain some
  const std::uint64_t rows_before = rows_;
  if (!spec_.files.empty()) field().files.push_back(file.path());
  Added added;
  if (spec_.dataset.find('*') == std::string::npos ||
      H5Lexists(file.id(), spec_.dataset.c_str(), H5P_DEFAULT) > 0) {
    add_dataset(file, spec_.dataset, false);
  } else {
    for (Match& match : find_matches(file, spec_.dataset, pulse_)) {
      add_dataset(file, match.path, true);
      added.stems.push_back(std::move(match.stem));
    }
  }
  added.rows = rows_ - rows_before;
  if (rows_before > 0 && added.rows > 0) survey_.file_starts.push_back(rows_before);
  return added;
}

void FieldSurveyor::finish() {
  std::ranges::sort(field().datasets, {}, &DatasetRows::key);
}

void FieldSurveyor::add_dataset(const Hdf5File& file, const std::string& name, bool is_one_row) {
  const std::string subject = fmt::format("{}: \"{}\"", file.path(), name);
  const Handle dataset = file.open_dataset(name);
  const DatasetFacts facts = examine_dataset(dataset.get(), spec_, is_one_row);
  if (!facts.layout) throw DataError(subject + " " + facts.refusal);
  if (facts.rows == 0) return;
  if (facts.rows > kMostRows - rows_) {
    throw DataError(fmt::format("{} claims {} rows. It is probably damaged; restore it.", subject,
                                format_count(facts.rows)));
  }
  merge_layout(facts, file.path(), name);
  field().datasets.push_back({dataset_key(dataset.get()), rows_, facts.rows});
  // Of many datasets, ever fewer are looked into.
  const bool is_sampled =
      field().datasets.size() <= 16 || std::has_single_bit(field().datasets.size());
  field().fingerprint = derive_key({field().fingerprint, facts.rows, element_count(facts.dims),
                                    is_sampled ? sample_of_content(dataset.get(), facts) : 0});

  const Layout& layout = *facts.layout;
  Source source{.rows = facts.rows,
                .start = facts.address,
                .named_file = catalog_.number_of(file_holding(file.id())),
                .data_file = catalog_.number_of(file_holding(dataset.get())),
                .first_other_file = catalog_.file_count()};
  if (layout.route == Route::kLibrary) {
    const auto note = [&](hid_t virtual_source) {
      survey_.virtual_sources = derive_key({survey_.virtual_sources, dataset_key(virtual_source)});
    };
    for (const std::string& path : other_files_of(dataset.get(), subject, pulse_, note)) {
      catalog_.add_file(path, stamp_of(path).value_or(FileStamp{}));
      ++source.other_files;
    }
  }
  if (layout.route == Route::kChunked) {
    source.start = survey_.indexed_chunks;
    survey_.indexed_chunks += layout.chunk_count(source.rows);
    ++survey_.indexed_datasets;
  }
  catalog_.add_source(index_, source, name,
                      {layout, facts.elements.runs, facts.elements.memory_type});
  rows_ += facts.rows;
}

void FieldSurveyor::merge_layout(const DatasetFacts& facts, const std::string& path,
                                 const std::string& name) {
  const Layout& layout = *facts.layout;
  const Elements& elements = facts.elements;
  FieldSurvey& found = field();
  Shape shape = layout.row_shape();
  shape.insert(shape.end(), elements.shape.begin(), elements.shape.end());
  if (first_place_.empty()) {
    first_place_ = layout.is_one_row ? fmt::format("\"{}\" of {}", name, path) : path;
    found.shape = shape;
    found.dtype = elements.dtype;
    found.is_complex = elements.is_complex;
    is_text_ = elements.is_text;
  }
  if (elements.is_complex != found.is_complex || elements.is_text != is_text_) {
    throw DataError(
        fmt::format(R"({}: "{}" holds another kind of value than in {}. All files must agree.)",
                    path, name, first_place_));
  }
  if (shape != found.shape) {
    throw DataError(fmt::format(
        R"({}: a row of "{}" is {}, but in {} it is {}. All samples must have one shape.)", path,
        name, format_shape(shape), first_place_, format_shape(found.shape)));
  }
  found.dtype = promote_dtypes(found.dtype, elements.dtype);
  found.is_unpacked |= layout.element.packing.is_used;
  // A piece's values may take more room than its elements do.
  const std::uint64_t value_bytes =
      layout.piece_bytes() / layout.element.bytes * layout.element.values * dtype_size(found.dtype);
  found.chunk_bytes = std::max({found.chunk_bytes, layout.piece_bytes(), value_bytes});
  found.chunk_rows = std::max(found.chunk_rows, std::min(layout.efficient_rows(), facts.rows));
  found.row_cost_bytes = std::max(found.row_cost_bytes, layout.row_cost_bytes());
  found.needs_library |= layout.route == Route::kLibrary;
  found.needs_decoding |=
      layout.is_decoded_whole || layout.efficient_rows() > 1 || layout.route == Route::kLibrary;
}

}  // namespace stoker
