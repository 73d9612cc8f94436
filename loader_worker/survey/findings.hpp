// What one errand of a survey found.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/plan/survey.hpp"
#include "loader_worker/convention/labels.hpp"

namespace stoker {

// It becomes a Source. Numbers are places in the Findings' lists.
struct FoundSlice {
  std::string name;  // empty: the part's
  std::uint32_t named_file = 0;
  std::uint32_t data_file = 0;
  std::optional<std::uint32_t> layout;  // unless it is the interpretation's
  std::uint64_t key = 0;
  std::uint64_t rows = 0;
  std::uint64_t skipped_rows = 0;
  std::uint64_t stored_rows = 0;
  std::uint64_t address = 0;
  std::vector<std::uint32_t> other_files;

  void serialize(auto& archive) {
    archive(name, named_file, data_file, layout, key, rows, skipped_rows, stored_rows, address,
            other_files);
  }
};

// Of an array that lies outside every part of its file.
inline constexpr std::uint32_t kNoHome = ~std::uint32_t{0};
// Of an empty flat array, whose offsets may yet give it rows.
inline constexpr std::uint32_t kNoInterpretation = ~std::uint32_t{0};

struct FoundPart {
  std::uint32_t field = 0;
  std::uint32_t file = 0;        // in its group
  std::uint32_t home = kNoHome;  // among the findings', if there is `parts`
  std::uint32_t interpretation = 0;
  std::string name;
  std::string stem;  // if it is a match
  std::uint64_t key = 0;
  std::uint64_t rows = 0;
  std::uint64_t elements = 0;
  std::optional<std::uint64_t> sample;  // of its content, if it seemed likely to be wanted
  std::optional<RowDigest> row_labels;  // if other files have rows that must suit them
  std::vector<FoundSlice> slices;
  std::optional<Values> attribute;  // in place of an interpretation and slices
  std::uint64_t content = 0;        // a hash, if it must be the same in every file

  std::vector<std::uint32_t> lengths;  // of rows that are lists
  bool has_unused_entries = false;
  std::vector<std::uint64_t> objects;  // as in the catalog
  std::vector<FoundPart> flat;         // a sparse matrix's values and places, unless there are none

  void serialize(auto& archive) {
    archive(field, file, interpretation, name, stem, key, rows, elements, sample, row_labels,
            slices, home, attribute, content, lengths, has_unused_entries, objects, flat);
  }
};

struct Findings {
  std::uint32_t group = 0;
  std::vector<Home> homes;
  std::vector<std::uint64_t> home_keys;
  std::vector<std::string> left_out;  // by the default fields, in later files or parts
  std::vector<KnownFile> files;       // also those without rows: they may gain some
  std::vector<bool> is_counted;       // for each: all but those that only the format reads
  std::vector<Interpretation> interpretations;
  std::vector<Layout> layouts;
  std::vector<FoundPart> parts;         // those of each field in the order of their rows
  std::vector<FoundPart> without_rows;  // under two axes; their `elements` count their parts
  std::uint64_t origins = 0;            // a hash of the arrays that others are made of
  bool has_followed_links = false;

  void serialize(auto& archive) {
    archive(group, homes, home_keys, left_out, files, is_counted, interpretations, layouts, parts,
            without_rows, origins, has_followed_links);
  }
};

// A part, with the lists that its numbers refer to.
struct PartOf {
  const Findings* findings;
  const FoundPart* part;
  std::uint64_t home = kNoHome;  // among its group's

  const FoundPart* operator->() const { return part; }
  const Interpretation& how() const { return findings->interpretations[part->interpretation]; }
};

}  // namespace stoker
