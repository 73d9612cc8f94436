#include "trainer/model/batch_mixing.hpp"

#include <algorithm>
#include <set>

namespace stoker::trainer {
namespace {

// Where the batch lies in a tensor: its value i belongs to the sample i / stride % samples.
using BatchStride = std::uint64_t;
// Of a tensor that all samples share, such as a weight.
constexpr BatchStride kNoBatch = 0;

// The same by axes. Each sample has `run` places in a row, and the batch may come several times.
struct BatchPlace {
  std::size_t axis;
  std::uint64_t run;
};

std::uint64_t values_after_axis(const Shape& shape, std::size_t axis) {
  return element_count(Shape(shape.begin() + static_cast<std::ptrdiff_t>(axis) + 1, shape.end()));
}

// Whether a window takes each place along that axis of its input by itself.
bool is_pointwise(const Window& window, std::size_t axis, std::size_t rank) {
  const WindowAxis& along = window.axes[std::size(window.axes) + axis + 1 - rank];
  return along.reach() == 1 && along.stride == 1 && along.input == along.output;
}

// Goes back from the outputs, which have the batch first, and finds where it must lie in each
// tensor for a sample's result to come of that sample alone, wherever in the batch that is. Going
// forward would leave open where it lies in a weight that is spread over the batch.
class BatchTracker {
 public:
  // `samples` is a prime, so that a tensor's size shows whether it grows with the batch.
  BatchTracker(const Network& network, std::uint64_t samples)
      : samples_(samples), input_count_(network.inputs.size()) {
    Trace trace(graph_, network.parameters, false);
    std::vector<Tensor> inputs;
    inputs.reserve(input_count_);
    for (const Port& port : network.inputs)
      inputs.push_back(graph_.leaf({inputs.size()}, port.element, with_batch(samples, port.shape)));
    const std::vector<Value> outputs = network.forward(trace, inputs);
    strides_.resize(graph_.nodes().size());
    for (const Value& output : outputs) {
      for (const Tensor x : {output.tensor, output.mask.value_or(output.tensor)})
        strides_[x.id].insert(x.size() % samples == 0 ? x.size() / samples : kNoBatch);
    }
    for (std::size_t id = strides_.size(); id-- > 0 && !mixing_;) follow(id);
  }

  const std::optional<std::string>& mixing() const { return mixing_; }

  // A sum of ones along the batch leaves no operation behind, but only a number.
  std::optional<std::string> find_count_of_samples(const BatchTracker& other) const {
    if (constants_.size() != other.constants_.size()) return std::nullopt;
    const auto bits = [](const Node* node) { return bits_of(node->as<Map>()->constant); };
    const auto found = std::ranges::mismatch(constants_, other.constants_, {}, bits, bits).in1;
    return found == constants_.end() ? std::nullopt : std::optional(name_of_part(**found));
  }

 private:
  const std::string& name_of_part(const Node& node) const {
    return graph_.scopes()[node.scope].name;
  }
  const Shape& shape_of(TensorId id) const { return graph_.nodes()[id].shape; }

  void follow(std::size_t id) {
    const Node& node = graph_.nodes()[id];
    const Map* map = node.as<Map>();
    if (map != nullptr && map->function == Function::kConstant && !strides_[id].empty())
      constants_.push_back(&node);
    for (const BatchStride stride : strides_[id]) {
      if (!pass_back(node, stride)) mixing_ = name_of_part(node);
    }
  }

  // These return false if it can't be so.
  bool expect(TensorId id, BatchStride stride) {
    strides_[id].insert(stride);
    const std::uint64_t size = element_count(shape_of(id));
    if (id < input_count_) return stride == size / samples_;
    if (stride == kNoBatch) return size % samples_ != 0;
    return size % (stride * samples_) == 0 && size / samples_ % samples_ != 0;
  }

  bool expect(TensorId id, BatchPlace place) {
    const Shape& shape = shape_of(id);
    return shape[place.axis] % (place.run * samples_) == 0 &&
           expect(id, place.run * values_after_axis(shape, place.axis));
  }

  bool expect_of_all(const Node& node, auto where) {
    return std::ranges::all_of(node.inputs, [&](TensorId id) { return expect(id, where); });
  }

  bool expect_only_in(const Node& node, std::size_t input, BatchPlace place) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (!(i == input ? expect(node.inputs[i], place) : expect(node.inputs[i], kNoBatch)))
        return false;
    }
    return true;
  }

  bool pass_back(const Node& node, BatchStride stride) {
    if (const Map* map = node.as<Map>()) {
      if (map->function == Function::kDraw) return true;  // one place's draws are as another's
      return map->function == Function::kIndex ? stride == kNoBatch : expect_of_all(node, stride);
    }
    if (node.as<Leaf>()) return true;  // no weight grows with the batch
    if (node.as<Reshaping>() || node.as<StopGradient>() || node.as<Softmax>() ||
        node.as<Normalization>()) {
      return expect(node.inputs[0], stride);
    }
    if (stride == kNoBatch ||
        (node.as<Broadcast>() && element_count(shape_of(node.inputs[0])) == 1)) {
      return expect_of_all(node, kNoBatch);
    }
    for (std::size_t axis = 0; axis < node.shape.size(); ++axis) {
      const std::uint64_t after = values_after_axis(node.shape, axis);
      if (stride % after == 0 && node.shape[axis] % (stride / after * samples_) == 0)
        return pass_back(node, BatchPlace{axis, stride / after});
    }
    return false;  // a reshape has spread the batch over several axes
  }

  bool pass_back(const Node& node, BatchPlace place) {
    const auto [axis, run] = place;
    const std::size_t rank = node.shape.size();
    if (node.as<Reduce>()) return expect_of_all(node, place);
    if (node.as<Broadcast>()) {
      return shape_of(node.inputs[0])[axis] == 1 ? expect_of_all(node, kNoBatch)
                                                 : expect_of_all(node, place);
    }
    if (const auto* permute = node.as<Permute>())
      return expect_of_all(node, BatchPlace{permute->order[axis], run});
    const auto takes_whole_batches = [&](const Box& box) {
      const Stride& along = box[place.axis];
      return along.step == 1 &&
             static_cast<std::uint64_t>(along.start) % (place.run * samples_) == 0;
    };
    if (const auto* slice = node.as<Slice>())
      return takes_whole_batches(slice->box) && expect_of_all(node, place);
    if (const auto* assemble = node.as<Assemble>())
      return std::ranges::all_of(assemble->boxes, takes_whole_batches) &&
             expect_of_all(node, place);
    if (node.as<MatMul>()) {
      return axis + 2 < rank ? expect_of_all(node, place)
                             : expect_only_in(node, axis + 2 - rank, place);
    }
    if (node.as<Gather>()) {
      const std::size_t id_axes = shape_of(node.inputs[1]).size();
      return axis < id_axes ? expect_only_in(node, 1, place)
                            : expect_only_in(node, 0, {axis - id_axes + 1, run});
    }
    return treats_places_alike(node, axis) && expect_only_in(node, 0, place);
  }

  static bool treats_places_alike(const Node& node, std::size_t axis) {
    const std::size_t rank = node.shape.size();
    const bool is_channels = axis + 1 == rank;
    if (const auto* convolution = node.as<Convolution>())
      return axis == 0 || (!is_channels && is_pointwise(convolution->window, axis, rank));
    if (const auto* pooling = node.as<Pooling>())
      return axis == 0 || is_channels || is_pointwise(pooling->window, axis, rank);
    return node.as<Recurrence>() && axis == 1;
  }

  std::uint64_t samples_;
  std::size_t input_count_;
  Graph graph_;
  std::vector<std::set<BatchStride>> strides_;  // that each tensor's readers expect
  std::vector<const Node*> constants_;
  std::optional<std::string> mixing_;
};

}  // namespace

// One of the primes may be among the model's own numbers.
std::optional<std::string> find_batch_mixing(const Network& network) {
  const BatchTracker one(network, 211);
  const BatchTracker other(network, 223);
  if (one.mixing() && other.mixing()) return other.mixing();
  return one.mixing() || other.mixing() ? std::nullopt : one.find_count_of_samples(other);
}

}  // namespace stoker::trainer
