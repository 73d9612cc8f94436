#include "trainer/keras/constraints.hpp"

#include <fmt/format.h>

#include <numeric>

#include "common/text.hpp"
#include "trainer/keras/layers/axes.hpp"

namespace stoker::trainer {

ConstraintOptions::ConstraintOptions(const JsonValue& value) {
  using enum Constraint::Kind;
  if (value.is_object()) value.at("class_name");  // as for an initializer
  KerasObject object = read_keras_object(value, "constraint");
  KerasOptions& options = object.options;
  const auto is = [&](std::string_view name) { return same_keras_name(object.name, name); };
  if (is("non_neg")) {
    constraint_ = {kNonNegative};
  } else if (is("unit_norm")) {
    constraint_ = {kUnitNorm};
  } else if (is("max_norm")) {
    constraint_ = {kNormWithin, {}, 0, options.number_from("max_value", 2, 0)};
  } else if (is("min_max_norm")) {
    const double least = options.number_from("min_value", 0, 0);
    const double most = options.number_from("max_value", 1, 0);
    constraint_ = {kNormWithin, {}, least, most, options.number_from("rate", 1, 0, 1)};
  } else {
    refuse_unimplemented(
        value, "constraint", object.name,
        std::vector<std::string>{"max_norm", "min_max_norm", "non_neg", "unit_norm"});
  }
  // To Keras, null is no bound.
  if (constraint_->kind == kNormWithin && options.has_null("max_value"))
    options.refuse("max_value");
  if (constraint_->kind != kNonNegative && !options.has_null("axis")) {
    const auto given = options.find("axis");
    axes_ = given ? parse_axes(*given) : KerasAxes{0};
  }
  options.finish();
}

std::optional<Constraint> ConstraintOptions::on(const Graph& graph, const Shape& shape) const {
  if (!constraint_) return std::nullopt;
  Constraint constraint = *constraint_;
  if (!axes_) {
    constraint.axes.resize(shape.size());
    std::iota(constraint.axes.begin(), constraint.axes.end(), 0);
    return constraint;
  }
  const auto rank = static_cast<double>(shape.size());
  for (const double axis : *axes_) {
    if (axis < -rank || axis >= rank) {
      ops::refuse(graph, fmt::format(R"(constrains a weight of {} along axis {}. Change "axis".)",
                                     format_shape(shape), axis));
    }
    constraint.axes.push_back(static_cast<std::size_t>(axis < 0 ? axis + rank : axis));
  }
  return constraint;
}

}  // namespace stoker::trainer
