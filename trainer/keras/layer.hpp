// What each kind of layer is written against.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "trainer/keras/call.hpp"
#include "trainer/keras/constraints.hpp"
#include "trainer/keras/options.hpp"
#include "trainer/model/network.hpp"

namespace stoker::trainer {

struct WeightOptions {
  Initializer initializer;
  Regularizer regularizer;
  bool trainable = true;  // if its layer is
  ConstraintOptions constraint;
};

// The layer or model in a wrapper.
struct WrappedLayer {
  // `steps` of each sample are folded into the input's first axis.
  std::function<std::vector<Value>(const Value& input, std::uint64_t steps)> apply;
  bool uses_batch_statistics;
  bool reads_mask;
};

// One call of a layer, as it is written into a graph. Tensors have the batch as their first axis.
// The graph's scope names the layer.
struct LayerCall {
  Trace& trace;
  std::string weight_group;  // where Keras saves its weights, such as "layers/dense_1"
  bool trainable;
  bool is_training;
  std::vector<Value> values;  // its first argument, or the items of that
  const Call* saved = nullptr;
  std::span<const Value> reads;  // by Argument::read
  double folded_steps = 1;       // of each sample, that TimeDistributed has put in the first axis
  const WrappedLayer* wrapped = nullptr;

  Graph& graph() const { return trace.graph(); }

  // A tensor or a constant; or each of a list of them.
  Value value_of(const Argument& argument) const;
  std::vector<Value> values_of(const Argument& argument) const;
  // The arguments after the first, by the names in LayerClass::parameters.
  std::optional<Value> argument(std::string_view name) const;
  std::optional<Tensor> mask_argument(std::string_view name) const;  // as 1 and 0
  bool flag(std::string_view name) const;

  std::vector<Tensor> inputs() const;
  // The one input, whose samples have any shape.
  Tensor any_input() const;
  // The same with `axes` axes in a sample if that is given, and else at least one.
  Tensor input(std::size_t axes = 0) const;
  // An axis as Keras counts them, which must not be the batch's.
  std::size_t axis(double keras_axis, Tensor x) const;

  // The weight at `path` in the layer's group, such as "vars/0", made on first use. Ask for them in
  // the order of Keras's `layer.weights`.
  Tensor weight(const std::string& path, const Shape& shape, const WeightOptions& options) const;
  void update(const std::string& path, Tensor value) const;
  // Adds an activity regularizer's penalty to the loss, by sample.
  void penalize(const Regularizer& regularizer, Tensor activity) const;

  // Throws "<the layer> <problem>".
  [[noreturn]] void refuse(std::string_view problem) const { ops::refuse(graph(), problem); }
};

// What a call gives. Most layers return one tensor.
struct Results {
  Results(Tensor tensor) : values{{tensor}} {}  // NOLINT(google-explicit-constructor)
  explicit Results(std::vector<Value> all) : values(std::move(all)) {}

  std::vector<Value> values;
};

// A layer whose options are checked. It adds its operations to a graph once the shapes are known.
using LayerRecipe = std::function<Results(const LayerCall&)>;

// What a layer does only in training.
enum class TrainingEffect : std::uint8_t { kNone, kDropout, kBatchStatistics };

inline constexpr std::uint64_t kMostUnits = 1 << 30;

struct LayerClass;

struct LayerOptions : KerasOptions {
  // Otherwise a file has the weights, and it doesn't matter how they once were drawn.
  bool draws_weights;
  TrainingEffect training_effect = TrainingEffect::kNone;  // for the layer's parser to set
  const LayerClass* kind = nullptr;
  Regularizer activity;      // its "activity_regularizer", which is applied to all of its results
  std::string inner_policy;  // the "dtype" of a layer or cell in it, if that isn't float32

  // These read STEM_initializer, and the second STEM_regularizer and STEM_constraint too.
  Initializer initializer(const std::string& stem, const Initializer& fallback);
  WeightOptions weight(const std::string& stem, const Initializer& fallback = {});
};

// How a class differs from most. Flags.
enum LayerTrait : std::uint16_t {
  kTakesList = 1,  // Keras calls it with a list of tensors, even a list of one
  // Any other would compute in its input's integers, and is refused those.
  kConvertsIntegers = 2,
  kKeepsIntegers = 4,
  // Its result has its input's mask. Of several inputs, each needs one, and either lets a step in.
  kPassesMask = 8,
  kReadsMask = 16,            // and may be given another as `mask=`, which then is its input's
  kPassedMaskBefore316 = 32,  // its results' masks count only in a file from before Keras 3.16
  kUnmasksInputs = 64,        // as Keras does, for whatever reads them later
  kWrapsLayer = 128,          // in "layer"
  kModel = 256,
  kSavesOnlyGivenTraining = 512,  // no Keras saves "training": false with a call unasked
};

struct LayerClass {
  std::string_view name;                // "Conv2D"
  std::string_view stem;                // Keras's snake case of it, for default names and weights
  LayerRecipe (*parse)(LayerOptions&);  // null for InputLayer
  unsigned traits = 0;
  std::string_view parameters;  // of its `call`, if it has more than "inputs" and "mask"
  std::string_view module;      // of an operation, such as `x + y`, which is no layer to Keras

  bool is_operation() const { return !module.empty(); }

  bool has(LayerTrait trait) const { return (traits & trait) != 0; }
};

}  // namespace stoker::trainer
