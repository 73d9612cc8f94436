// What a field makes of one array, by every convention that applies.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "common/spec/surveyed_fields.hpp"
#include "loader_worker/convention/described.hpp"

namespace stoker {

// All but how many rows there are and where. Many arrays share one.
struct Interpretation {
  Recipe recipe;  // without what depends on other files: the classes' numbers, the columns' order
  Shape shape;    // of a row
  std::uint32_t array_axes = 0;  // of a row's
  std::uint32_t patch_axis = 0;  // among those
  bool is_in_heap = false;       // a row is a list, whose length `shape` lacks
  DType held = DType::kUInt8;
  DType usual = DType::kUInt8;
  bool is_complex = false;
  bool is_scaled = false;
  bool has_gaps = false;
  bool has_names = false;  // so its values are classes, or hashes

  std::optional<Naming> naming;  // if they are classes
  std::vector<Category> categories;
  bool has_numeric_names = false;

  Facts facts;
  std::map<std::string, AxisSet> axes_of_facts;  // that hold only unless a ragged field pads those
  std::vector<std::string> columns;
  bool columns_are_members = false;  // else they lie along `recipe.layout.picked_axis`

  auto operator<=>(const Interpretation&) const = default;
  void serialize(auto& archive) {
    archive(recipe, shape, array_axes, patch_axis, is_in_heap, held, usual, is_complex, is_scaled,
            has_gaps, has_names, naming, categories, has_numeric_names, facts, axes_of_facts,
            columns, columns_are_members);
  }
};

struct Interpreted {
  Interpretation how;
  std::string path;  // of the array, or of the group that a view is made from
  std::unique_ptr<Node> node;
  std::uint64_t rows = 0;
  Labels row_labels;
};

class Interpreter {
 public:
  Interpreter(const File& file, const SurveyRequest& request) : file_(file), request_(request) {}

  // With `is_one_row` the whole array is a single sample. `node` saves finding it again.
  Interpreted interpret(const std::string& path, const SurveyedField& field, bool is_one_row,
                        std::unique_ptr<Node> node = nullptr);

 private:
  Described describe(const std::string& path, const FieldSpec& field,
                     std::unique_ptr<Node> node) const;
  // Those that may differ in length from part to part, as a row counts them.
  AxisSet find_free_axes(const SurveyedField& field, Interpretation& how) const;
  void read_labels(Described& described, AxisSet free_axes, Interpreted& result);
  void note_coordinates(Described& described, AxisSet free_axes, Interpretation& how);
  const std::string& digest_of(Labels& labels);

  const File& file_;
  const SurveyRequest& request_;
  std::map<std::uint64_t, std::string> digests_;  // of coordinates, by key
};

// Whether a stream without "fields" would take it: plain numbers that are the user's own. The name
// may change to the one by which its writer knows it.
bool is_plain_dataset(std::string& path, Node& node);

// Whether rows that were never written are an error: for the field, and in that array.
bool wants_written_rows(const FieldSpec& field);
bool refuses_unwritten(Node& node, const FieldSpec& field, const Recipe& recipe);

}  // namespace stoker
