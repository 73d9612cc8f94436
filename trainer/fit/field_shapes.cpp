#include "trainer/fit/field_shapes.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker::trainer {
namespace {

bool adds_last_axis(const Shape& longer, const Shape& shorter) {
  return longer.size() == shorter.size() + 1 && longer.back() == 1 &&
         std::equal(shorter.begin(), shorter.end(), longer.begin());
}

bool fits(const Shape& given, const Shape& wanted) {
  return given == wanted || adds_last_axis(given, wanted) || adds_last_axis(wanted, given);
}

// A "shape" with the same extents in another order would fit, and scramble the values.
const char* advice_on(const Shape& given, const Shape& wanted) {
  return std::ranges::is_permutation(given, wanted)
             ? R"(Give the model the field's axes, and a Permute layer: "shape" moves no axis.)"
             : R"(Change the model, or the field's "shape".)";
}

[[noreturn]] void refuse_shape(const FieldInfo& field, std::string_view stream,
                               std::string_view but) {
  throw SpecError(fmt::format(R"(the field "{}" of "{}" has samples of shape {}, but {})",
                              field.name, stream, format_shape(field.shape), but));
}

void require_target_shape(const FieldInfo& field, const Port& output, const Measure& loss,
                          std::string_view stream) {
  const Shape& full = output.shape;
  const Shape class_numbers(full.begin(), full.end() - 1);
  const bool sparse = takes_class_numbers(loss.formula.kind);
  const Shape& wanted = sparse ? class_numbers : full;
  if (fits(field.shape, wanted)) return;
  std::string_view advice = advice_on(field.shape, wanted);
  if (sparse && fits(field.shape, full)) {
    advice = R"(For one-hot targets use "categorical_crossentropy".)";
  } else if (loss.formula.kind == ScoreKind::kCategoricalCrossentropy &&
             fits(field.shape, class_numbers)) {
    advice = R"(For class numbers use "sparse_categorical_crossentropy".)";
  }
  refuse_shape(field, stream,
               fmt::format(R"("{}" on the output "{}" needs {}. {})", loss.name, output.name,
                           format_shape(wanted), advice));
}

// Keras converts a field to its input's type, and the trainer never rounds or wraps a value.
void require_input_type(const FieldInfo& field, const Layer& input, std::string_view stream) {
  const DType wanted = input.input_dtype;
  const bool is_roomy =
      dtype_size(wanted) >= 4 &&
      (dtype_kind(wanted) == NumberKind::kFloat || (dtype_kind(wanted) == NumberKind::kSigned &&
                                                    dtype_kind(field.dtype) != NumberKind::kFloat));
  if (is_roomy || promote_dtypes(field.dtype, wanted) == wanted) return;
  throw SpecError(fmt::format(
      R"(the field "{}" of "{}" is {}, but the model's input "{}" takes {}. Change the "dtype" of either.)",
      field.name, stream, dtype_name(field.dtype), input.name, dtype_name(wanted)));
}

}  // namespace

std::vector<std::size_t> used_fields(const Job& job, std::span<const FieldInfo> fields,
                                     std::string_view stream) {
  std::vector<std::string> names;
  std::ranges::transform(fields, std::back_inserter(names), &FieldInfo::name);
  require_fields(job, names, stream);
  std::vector<std::size_t> places;
  const std::vector<std::string> weights = job.weight_fields();
  for (const auto* wanted : {&job.inputs, &job.targets, &weights}) {
    for (const std::string& name : *wanted) {
      places.push_back(static_cast<std::size_t>(std::ranges::find(names, name) - names.begin()));
    }
  }
  for (const std::size_t place : places) {
    if (fields[place].is_ragged) {
      throw SpecError(fmt::format(
          R"(the field "{}" has another shape in each batch, and a model takes one. Give "ragged" a shape to pad to; the largest sample is {}.)",
          fields[place].name, format_shape(fields[place].shape)));
    }
    if (dtype_kind(fields[place].dtype) != NumberKind::kComplex) continue;
    throw SpecError(fmt::format(
        R"(the field "{}" is complex, and a model takes real numbers. Take its parts with "member": ["r", "i"].)",
        fields[place].name));
  }
  return places;
}

std::vector<Shape> resolve_input_shapes(const Job& job, std::span<const FieldInfo> fields,
                                        std::string_view stream) {
  const Architecture& architecture = job.model.architecture();
  const std::vector<std::size_t> places = used_fields(job, fields, stream);
  std::vector<Shape> shapes;
  for (const ResultId& source : architecture.inputs.sources) {
    const FieldInfo& field = fields[places[shapes.size()]];
    if (element_count(field.shape) == 0)
      refuse_shape(field, stream, "a model needs values. Use another.");
    Shape& shape = shapes.emplace_back(field.shape);
    if (const auto& declared = architecture.layers[source.layer].input_shape) {
      shape.resize(declared->size(), 1);
      for (std::size_t i = 0; i < shape.size(); ++i) shape[i] = (*declared)[i].value_or(shape[i]);
    }
  }
  return shapes;
}

void require_matching_shapes(const Job& job, const Network& network,
                             std::span<const FieldInfo> fields, std::string_view stream) {
  const std::vector<std::size_t> places = used_fields(job, fields, stream);
  for (std::size_t i = 0; i < network.inputs.size(); ++i) {
    const Port& input = network.inputs[i];
    const Architecture& architecture = job.model.architecture();
    require_input_type(fields[places[i]], architecture.layers[architecture.inputs.sources[i].layer],
                       stream);
    if (fits(fields[places[i]].shape, input.shape)) continue;
    refuse_shape(
        fields[places[i]], stream,
        fmt::format(R"(the model's input "{}" takes {}. {})", input.name, format_shape(input.shape),
                    advice_on(fields[places[i]].shape, input.shape)));
  }
  for (std::size_t i = 0; i < job.targets.size(); ++i) {
    require_target_shape(fields[places[network.inputs.size() + i]], network.outputs[i],
                         job.objective.outputs[i].loss, stream);
  }
}

}  // namespace stoker::trainer
