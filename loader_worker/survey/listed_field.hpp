// Fields whose rows the catalog itself holds: attributes, and `values`.
#pragma once

#include "loader_worker/survey/findings.hpp"

namespace stoker {

// Throws if the node has no such attribute. `subject` is such as `train.h5: "x"`.
Values attribute_of(Node& node, const std::string& name, const std::string& subject);

// Some rows: all of an attribute, or a stretch of a field's `values`.
struct ListedRun {
  const Values* values = nullptr;
  std::uint64_t first = 0;
  std::uint64_t rows = 1;
};

struct ListedField {
  FieldSurvey survey;
  std::string bytes;
};

// Gives them one type, with text as classes. `name_of` says in messages whose a run is.
ListedField join_listed_rows(const FieldSpec& field, std::span<const ListedRun> runs,
                             const std::function<std::string(std::size_t)>& name_of);

// Finds the values that a map gives to parts, or to matches.
class NamedValues {
 public:
  explicit NamedValues(const FieldSpec& field);

  // `aliases` are other names that it may go by.
  bool has(const std::string& file, const std::string& path,
           const std::vector<std::string>& aliases) const;
  // Throws if there is none, or its name has served another.
  ListedRun take(const std::string& file, const std::string& path,
                 const std::vector<std::string>& aliases);

 private:
  std::optional<std::size_t> find(const std::string& file, const std::string& path,
                                  const std::vector<std::string>& aliases) const;

  const FieldSpec& field_;
  std::unordered_map<std::string_view, std::size_t> places_;
  std::vector<bool> is_taken_;
};

}  // namespace stoker
