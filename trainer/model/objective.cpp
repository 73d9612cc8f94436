#include "trainer/model/objective.hpp"

#include <map>

namespace stoker::trainer {

std::vector<ScoreName> score_names(const Objective& objective,
                                   const std::vector<std::string>& output_names) {
  const bool several = objective.outputs.size() > 1;
  std::vector<ScoreName> names;
  std::map<std::string, int> uses;
  const auto add = [&](const std::string& name, bool higher_is_better) {
    const int earlier = uses[name]++;
    names.push_back({earlier == 0 ? name : name + "_" + std::to_string(earlier), higher_is_better});
  };
  add("loss", false);
  for (std::size_t i = 0; several && i < output_names.size(); ++i) {
    add(output_names[i] + "_loss", false);
  }
  for (std::size_t i = 0; i < output_names.size(); ++i) {
    for (const Measure& metric : objective.outputs[i].metrics) {
      add(several ? output_names[i] + "_" + metric.name : metric.name,
          is_accuracy(metric.formula.kind));
    }
  }
  return names;
}

ScoreFormula formula_for_width(const Measure& measure, std::size_t output_width) {
  if (measure.adapts_to_output && output_width == 1) return {ScoreKind::kBinaryAccuracy};
  return measure.formula;
}

}  // namespace stoker::trainer
