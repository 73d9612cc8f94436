#pragma once

#include <cstdint>
#include <string>

#include "common/plan/survey.hpp"
#include "loader_worker/array/catalog.hpp"
#include "loader_worker/format/hdf5/dataset.hpp"

namespace stoker {

// Adds one field's datasets, file by file, to the survey and the catalog.
class FieldSurveyor {
 public:
  FieldSurveyor(FieldSpec spec, Survey& survey, CatalogWriter& catalog, Pulse& pulse);

  const FieldSpec& spec() const { return spec_; }
  std::uint64_t rows() const { return rows_; }

  struct Added {
    std::uint64_t rows = 0;
    std::vector<std::string> stems;  // of the matches, if the dataset's path has a `*`
  };
  Added add_file(const Hdf5File& file);
  void finish();

 private:
  FieldSurvey& field() const { return survey_.fields[index_]; }
  void add_dataset(const Hdf5File& file, const std::string& name, bool is_one_row);
  void merge_layout(const DatasetFacts& facts, const std::string& path, const std::string& name);

  FieldSpec spec_;
  Survey& survey_;
  CatalogWriter& catalog_;
  Pulse& pulse_;
  std::size_t index_;
  std::uint64_t rows_ = 0;
  std::string first_place_;  // where it first had rows
  bool is_text_ = false;
};

}  // namespace stoker
