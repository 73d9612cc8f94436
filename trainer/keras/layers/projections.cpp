#include "trainer/keras/layers/projections.hpp"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <map>

#include "common/text.hpp"
#include "trainer/keras/initializers.hpp"
#include "trainer/keras/layer_classes.hpp"
#include "trainer/keras/layers/activations.hpp"
#include "trainer/keras/layers/einsum.hpp"

namespace stoker::trainer {
namespace {

class EinsumDense {
 public:
  explicit EinsumDense(LayerOptions& options)
      : text_(options.at("equation").text()),
        kernel_(options.weight("kernel", glorot_uniform())),
        bias_(options.weight("bias")) {
    const JsonValue shape = options.at("output_shape");
    for (const JsonValue& item : shape.is_list() ? shape.items() : std::vector{shape}) {
      declared_.push_back(dump_json(item.json()) == "null" ? 0 : item.whole_number(1, kMostUnits));
    }
    if (const auto axes = options.find("bias_axes")) bias_labels_ = axes->text();
    options.attempt([&] { activation_ = parse_activation(options.find("activation")); });
  }

  Tensor operator()(const LayerCall& call) const {
    const Tensor x = call.input();
    const Equation equation = parse_equation(call.graph(), text_, std::array{x.rank()});
    const std::map<char, std::uint64_t> extents = extents_of(call, equation, x);
    Shape shape;
    double fan_out = 1;
    for (const char label : equation.inputs[1]) {
      if (!extents.contains(label)) refuse_misfit(call, x);
      shape.push_back(extents.at(label));
      if (equation.output.find(label) != std::string::npos)
        fan_out *= static_cast<double>(shape.back());
    }
    const Tensor kernel = call.weight("vars/0", shape, with_fans(kernel_, shape, fan_out));
    const Tensor sums = einsum(equation, std::array{x, kernel});
    if (bias_labels_.empty()) return activation_(sums);

    if (bias_labels_.find_first_not_of(equation.output) != std::string::npos)
      refuse_misfit(call, x);
    shape.clear();
    for (const char label : equation.output.substr(equation.output.find_first_of(bias_labels_))) {
      shape.push_back(bias_labels_.find(label) != std::string::npos ? extents.at(label) : 1);
    }
    return activation_(sums + call.weight("vars/1", shape, bias_));
  }

 private:
  // Of each label of the input and the output.
  std::map<char, std::uint64_t> extents_of(const LayerCall& call, const Equation& equation,
                                           Tensor x) const {
    std::string named = equation.output.substr(equation.output.empty() ? 0 : 1);
    std::erase_if(named, [](unsigned char label) { return std::isalpha(label) == 0; });
    if (equation.inputs.size() != 2 || named.size() != declared_.size() ||
        !equation.output.starts_with(equation.inputs[0][0]) ||
        (equation.inputs[1] + bias_labels_).find(equation.inputs[0][0]) != std::string::npos) {
      refuse_misfit(call, x);
    }
    std::map<char, std::uint64_t> extents;
    for (std::size_t axis = 0; axis < x.rank(); ++axis)
      extents[equation.inputs[0][axis]] = x.shape()[axis];
    for (std::size_t i = 0; i < named.size(); ++i) {
      const std::uint64_t extent = extents.emplace(named[i], declared_[i]).first->second;
      if (extent == 0 || (declared_[i] != 0 && declared_[i] != extent)) refuse_misfit(call, x);
    }
    return extents;
  }

  [[noreturn]] static void refuse_misfit(const LayerCall& call, Tensor x) {
    call.refuse(fmt::format(R"(has an "equation", "output_shape" and "bias_axes" that do not fit )"
                            "each other and samples of {}. Change them.",
                            format_shape(sample_shape(x))));
  }

  std::string text_;
  WeightOptions kernel_;
  WeightOptions bias_;
  Shape declared_;  // 0 for None
  std::string bias_labels_;
  Activation activation_;
};

}  // namespace

WeightOptions with_fans(WeightOptions kernel, const Shape& shape, double fan_out) {
  Initializer& initializer = kernel.initializer;
  if (!initializer.fan) return kernel;
  const double fan_in = static_cast<double>(element_count(shape)) / fan_out;
  const double fan = initializer.fan == Initializer::Fan::kIn    ? fan_in
                     : initializer.fan == Initializer::Fan::kOut ? fan_out
                                                                 : (fan_in + fan_out) / 2;
  initializer.spread /= std::sqrt(fan);
  initializer.fan.reset();
  return kernel;
}

LayerFamily projection_layers() {
  static constexpr auto kClasses = std::to_array<LayerClass>({
      {"EinsumDense", "einsum_dense",
       [](LayerOptions& options) { return LayerRecipe(EinsumDense(options)); }, kConvertsIntegers},
  });
  return kClasses;
}

}  // namespace stoker::trainer
