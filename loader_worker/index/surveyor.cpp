#include "loader_worker/index/surveyor.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "common/arithmetic.hpp"
#include "common/plan/permutation.hpp"
#include "common/text.hpp"
#include "loader_worker/hdf5/dataset.hpp"
#include "loader_worker/hdf5/driver.hpp"
#include "loader_worker/hdf5/other_files.hpp"
#include "loader_worker/index/catalog.hpp"
#include "loader_worker/index/file_list.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kMostRows = std::uint64_t{1} << 48;

std::vector<FieldSpec> every_numeric_dataset(const Hdf5File& file) {
  std::vector<FieldSpec> fields;
  std::uint64_t rows = 0;
  for (const std::string& name : file.dataset_names()) {
    const DatasetFacts facts = examine_dataset(file.open_dataset(name).get());
    if (!facts.layout) continue;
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
      R"({}: there is no dataset of numbers. "stoker inspect" shows what it holds.)", file.path()));
}

void require_readable(const DatasetFacts& facts, const std::string& subject) {
  if (!facts.type.format) {
    throw DataError(
        fmt::format("{} holds {}, not numbers. Leave it out, or store it as an array of numbers.",
                    subject, facts.type.name));
  }
  if (!facts.layout) {
    throw DataError(fmt::format(
        "{} has no axes, so no rows. Choose a dataset with a row for each sample.", subject));
  }
  if (facts.missing_filter) {
    throw DataError(
        fmt::format("{} needs {}, which libhdf5 lacks. Put its plug-in on HDF5_PLUGIN_PATH.",
                    subject, *facts.missing_filter));
  }
}

// Links give one dataset many names, but it has one address.
std::uint64_t dataset_key(hid_t dataset) {
#if H5_VERSION_GE(1, 12, 0)
  H5O_info2_t object{};
  H5Oget_info3(dataset, &object, H5O_INFO_BASIC);
  std::uint64_t address = 0;
  std::memcpy(&address, &object.token, sizeof address);
#else
  H5O_info_t object{};
  H5Oget_info2(dataset, &object, H5O_INFO_BASIC);
  const std::uint64_t address = object.addr;
#endif
  return derive_key({file_holding(dataset).identity(), address});
}

class Surveyor {
 public:
  Surveyor(std::vector<FieldSpec> fields, Pulse& pulse)
      : fields_(std::move(fields)),
        pulse_(pulse),
        catalog_(fields_.size()),
        first_paths_(fields_.size()) {
    for (const FieldSpec& field : fields_) survey_.fields.push_back({field.name, field.dataset});
  }

  void add_file(const Hdf5File& file) {
    survey_.files.push_back(file.path());
    std::uint64_t rows = 0;
    for (std::size_t field = 0; field < fields_.size(); ++field) {
      const std::uint64_t found = add_dataset(file, field);
      if (field > 0 && found != rows) {
        throw DataError(fmt::format(
            R"({}: "{}" has {} rows but "{}" has {}. Fields must have one row for each sample.)",
            file.path(), fields_[field].dataset, format_count(found), fields_.front().dataset,
            format_count(rows)));
      }
      rows = found;
    }
    if (rows > kMostRows - survey_.rows) {
      throw DataError(fmt::format("{}: it claims {} rows. It is probably damaged; restore it.",
                                  file.path(), format_count(rows)));
    }
    survey_.rows += rows;
  }

  Survey finish(int catalog_segment) {
    if (survey_.rows == 0) {
      throw DataError(
          fmt::format(R"({}{}: "{}" has no rows, so there is no sample. Choose files with data.)",
                      survey_.files.front(), survey_.files.size() > 1 ? " and the other files" : "",
                      fields_.front().dataset));
    }
    for (FieldSurvey& field : survey_.fields) std::ranges::sort(field.dataset_keys);
    survey_.catalog_bytes = catalog_.write(catalog_segment);
    return survey_;
  }

 private:
  // Returns its number of rows.
  std::uint64_t add_dataset(const Hdf5File& file, std::size_t field) {
    const std::string& name = fields_[field].dataset;
    const std::string subject = fmt::format("{}: \"{}\"", file.path(), name);
    const Handle dataset = file.open_dataset(name);
    const DatasetFacts facts = examine_dataset(dataset.get());
    require_readable(facts, subject);
    const Layout& layout = *facts.layout;
    Source source{.rows = facts.dims[layout.axis], .start = facts.address};
    if (source.rows == 0) return 0;

    merge_layout(field, layout, source.rows, file.path());
    survey_.fields[field].dataset_keys.push_back(dataset_key(dataset.get()));
    source.named_file = number_of(file_holding(file.id()));
    source.data_file = number_of(file_holding(dataset.get()));
    source.first_other_file = catalog_.file_count();
    if (layout.route == Route::kLibrary) {
      for (const std::string& path : other_files_of(dataset.get(), subject, pulse_)) {
        catalog_.add_file(path, stamp_of(path).value_or(FileStamp{}));
        ++source.other_files;
      }
    }
    if (layout.route == Route::kChunked) {
      source.start = survey_.indexed_chunks;
      survey_.indexed_chunks += layout.chunk_count(source.rows);
      ++survey_.indexed_datasets;
    }
    catalog_.add_source(field, source, name, layout);
    return source.rows;
  }

  void merge_layout(std::size_t index, const Layout& layout, std::uint64_t rows,
                    const std::string& path) {
    FieldSurvey& field = survey_.fields[index];
    if (first_paths_[index].empty()) {
      first_paths_[index] = path;
      field.shape = layout.row_shape();
      field.dtype = layout.element.dtype;
    }
    if (layout.row_shape() != field.shape) {
      throw DataError(
          fmt::format(R"({}: a row of "{}" is {}, but in {} it is {}. All files must agree.)", path,
                      field.dataset, format_shape(layout.row_shape()), first_paths_[index],
                      format_shape(field.shape)));
    }
    field.dtype = promote_dtypes(field.dtype, layout.element.dtype);
    field.chunk_rows = std::max(field.chunk_rows, std::min(layout.efficient_rows(), rows));
    field.chunk_bytes = std::max(field.chunk_bytes, layout.piece_bytes());
    field.row_cost_bytes = std::max(field.row_cost_bytes, layout.row_cost_bytes());
    field.needs_decoding |=
        layout.is_decoded_whole || layout.efficient_rows() > 1 || layout.route == Route::kLibrary;
  }

  std::uint32_t number_of(const DataFile& file) {
    const auto [known, is_new] = file_numbers_.try_emplace(file.path(), catalog_.file_count());
    if (is_new) {
      catalog_.add_file(file.path(), file.stamp());
      survey_.file_bytes += file.stamp().bytes;
    }
    return known->second;
  }

  std::vector<FieldSpec> fields_;
  Pulse& pulse_;
  Survey survey_;
  CatalogWriter catalog_;
  std::vector<std::string> first_paths_;  // where each field first had rows
  std::map<std::string, std::uint32_t> file_numbers_;
};

}  // namespace

Survey survey_files(const StreamSpec& spec, int catalog_segment, Pulse& pulse) {
  const std::vector<std::string> paths = expand_files(spec.files, spec.directory, pulse);
  Surveyor surveyor(
      spec.fields.empty() ? every_numeric_dataset(Hdf5File(paths.front(), pulse)) : spec.fields,
      pulse);
  for (const std::string& path : paths) surveyor.add_file(Hdf5File(path, pulse));
  return surveyor.finish(catalog_segment);
}

}  // namespace stoker
