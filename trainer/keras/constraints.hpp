#pragma once

#include <optional>
#include <vector>

#include "common/spec/json_reader.hpp"
#include "trainer/graph/graph.hpp"
#include "trainer/model/parameters.hpp"

namespace stoker::trainer {

// A weight's constraint, before its shape is known.
class ConstraintOptions {
 public:
  ConstraintOptions() = default;  // none
  explicit ConstraintOptions(const JsonValue& value);

  // Refuses, in the graph's scope, an axis that the shape lacks.
  std::optional<Constraint> on(const Graph& graph, const Shape& shape) const;

 private:
  std::optional<Constraint> constraint_;
  std::optional<std::vector<double>> axes_;  // as Keras counts them. Without any, all.
};

}  // namespace stoker::trainer
