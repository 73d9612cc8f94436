#pragma once

#include <map>
#include <span>
#include <string>
#include <unordered_map>

#include "common/plan/survey.hpp"
#include "loader_worker/survey/findings.hpp"

namespace stoker {

// What stands for NaN among integers of that type.
std::optional<std::int64_t> gap_in(DType dtype);

// Makes one field of its parts: one type and shape, one number for each class, one order of the
// columns. What can't be aligned is refused.
class FieldJoiner {
 public:
  // `files` are those that the parts count in.
  FieldJoiner(const SurveyedField& field, const SurveyRequest& request,
              const std::vector<std::string>& files, std::span<const PartOf> parts);

  // Without its parts and what reading them costs.
  const FieldSurvey& survey() const { return survey_; }

  // With the classes' numbers and the columns' order.
  Recipe recipe_of(const PartOf& part) const;

 private:
  struct Said {
    std::string value;
    std::string place;
  };

  void join_type(const PartOf& part);
  void join_shape(const PartOf& part);
  void join_facts(const PartOf& part);
  void join_columns(const PartOf& part);
  void number_classes(std::span<const PartOf> distinct);
  std::string place_of(const PartOf& part) const;
  [[noreturn]] void refuse(const PartOf& part, const std::string& cause) const;

  const FieldSpec& field_;
  bool may_differ_;
  std::size_t patch_axes_;
  const std::vector<std::string>& files_;
  bool goes_by_position_;
  PartOf first_;
  FieldSurvey survey_;
  std::map<std::string, Said> facts_;
  std::string place_of_columns_;
  std::unordered_map<std::string, std::int64_t> class_numbers_;
};

}  // namespace stoker
