#include "trainer/keras/layer.hpp"

#include <fmt/core.h>

#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker::trainer {

LayerSite::LayerSite(Graph& graph, std::string subject, std::string weight_group, bool trainable)
    : graph_(graph),
      subject_(std::move(subject)),
      weight_group_(std::move(weight_group)),
      trainable_(trainable) {}

TensorId LayerSite::weight(std::size_t index, const Shape& shape, const Initializer& initializer) {
  if (index == weights_.size()) {
    const std::string path = fmt::format("{}/{}", weight_group_, index);
    weights_.push_back({graph_.add_weight(path, shape, initializer, trainable_), shape});
  }
  if (weights_.at(index).shape != shape) {
    refuse(fmt::format("is shared by inputs that need weights of {} and of {}. Use two layers.",
                       format_shape(weights_[index].shape), format_shape(shape)));
  }
  return weights_[index].id;
}

const TensorView& LayerSite::only_input(std::span<const TensorView> inputs,
                                        std::size_t axes) const {
  if (inputs.size() != 1) {
    refuse(fmt::format("takes one input, not {}. Join them with Concatenate.", inputs.size()));
  }
  const Shape& shape = inputs.front().shape;
  if (axes > 0 ? shape.size() != axes : shape.empty()) {
    refuse(fmt::format("takes samples with {} axes, channels last, but gets {}. Change its input.",
                       axes > 0 ? std::to_string(axes) : "one or more", format_shape(shape)));
  }
  return inputs.front();
}

void LayerSite::refuse(std::string_view problem) const {
  throw SpecError(fmt::format("{} {}", subject_, problem));
}

}  // namespace stoker::trainer
