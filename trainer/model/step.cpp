#include "trainer/model/step.hpp"

#include <fmt/format.h>

#include <numeric>

#include "common/text.hpp"
#include "trainer/model/optimizer.hpp"
#include "trainer/model/step_arrays.hpp"
#include "trainer/model/tallies.hpp"
#include "trainer/ops/gradients.hpp"
#include "trainer/ops/reduce.hpp"

namespace stoker::trainer {
namespace {

ValueRange target_range(const ScoreFormula& formula, std::size_t classes) {
  using enum ScoreKind;
  const ScoreKind loss = formula.kind;
  // Against counts it is a multinomial's likelihood, as in BPNet.
  if (loss == kCategoricalCrossentropy && formula.from_logits) return {0, 0x1p32};
  if (takes_class_numbers(loss))
    return {0, static_cast<double>(classes - 1), true, formula.ignored_class};
  const bool takes_shares = loss == kBinaryCrossentropy || loss == kCategoricalCrossentropy ||
                            loss == kBinaryFocal || loss == kCategoricalFocal || loss == kDice ||
                            loss == kTversky;
  return takes_shares ? ValueRange{0, 1} : ValueRange{};
}

// Not 0 if any value is outside. A NaN needn't reach the loss: a comparison can swallow it.
Tensor count_outside(Tensor x, const ValueRange& range) {
  using namespace ops;
  // Before any float, which would round an id above 2^24.
  if (range.whole) {
    Tensor within = is_index(cast(x, Element::kInt32), static_cast<std::uint32_t>(range.most) + 1);
    if (range.exception) within = maximum(within, equal(x, *range.exception));
    return total(1 - (is_integer(x.element()) ? within : within * equal(floor(x), x)));
  }
  x = as_float32(x);
  if (range.most == FLT_MAX) return total(x * 0);
  return total(1 - less_equal(range.least, x) * less_equal(x, range.most));
}

// The batch's array that these values are all of, if they are.
std::optional<std::size_t> array_behind(Tensor x) {
  const auto only_moves = [](const Node& node) {
    const Map* map = node.as<Map>();
    return node.as<Reshaping>() || node.as<Permute>() ||
           (map != nullptr &&
            (map->function == Function::kToFloat || (map->function == Function::kToInteger)));
  };
  while (only_moves(x.node())) x = x.input(0);
  const Leaf* leaf = x.node().as<Leaf>();
  if (leaf == nullptr || leaf->slot.array < kFirstBatchArray) return std::nullopt;
  return leaf->slot.array - kFirstBatchArray;
}

class StepWriter {
 public:
  StepWriter(const Network& network, const Objective& objective, const StepForm& form)
      : network_(network),
        objective_(objective),
        form_(form),
        graph_(step_.graphs.emplace_back(form.share)),
        trace_(graph_, network.parameters, form.purpose == Purpose::kLearn) {}

  StepGraphs write() {
    const std::vector<Value> outputs = run_forward();
    std::vector<Tensor> results;
    if (form_.purpose == Purpose::kPredict) {
      for (const Value& output : outputs) results.push_back(output.tensor);
    } else {
      results =
          tally(objective_, read_targets(outputs), penalty(), form_.purpose == Purpose::kLearn);
    }
    for (Tensor& result : results) result = result * form_.share.weight();
    if (form_.purpose == Purpose::kLearn) learn(results.front());
    if (form_.share.is_shared()) {
      verdicts_.push_back(
          std::accumulate(verdicts_.begin(), verdicts_.end(), ops::fill(graph_, {}, 0)));
    }
    for (const auto* tensors : {&verdicts_, &results}) {
      for (const Tensor& tensor : *tensors) {
        graph_.store(tensor, word_of(kResultArray, step_.result_floats));
        step_.result_floats += tensor.size();
      }
    }
    step_.seeds = trace_.seeds();
    return std::move(step_);
  }

 private:
  Tensor read_array(const Shape& shape, const ValueRange& range, Element element) {
    const std::size_t array = arrays_read_++;
    graph_.enter({"the check of a batch"});
    const Tensor field = graph_.leaf({kFirstBatchArray + array}, form_.arrays.at(array).element,
                                     with_batch(form_.samples, shape));
    if (!is_integer(field.element()) || range.most != FLT_MAX) check(field, {array, range});
    return ops::cast(field, element);
  }

  void check(Tensor values, ValueCheck what) {
    verdicts_.push_back(count_outside(values, what.range));
    step_.checks.push_back(std::move(what));
  }

  std::vector<Value> run_forward() {
    std::vector<Tensor> inputs;
    inputs.reserve(network_.inputs.size());
    for (const Port& port : network_.inputs)
      inputs.push_back(read_array(port.shape, {}, port.element));
    std::vector<Value> outputs = network_.forward(trace_, inputs);
    require(trace_.parameters().weights.size() == network_.parameters.weights.size(),
            "each pass of a model has the same weights");
    graph_.enter({"the check of a batch"});
    for (const auto& [ids, end, layer, are_magnitudes] : trace_.index_uses()) {
      check(ids,
            {array_behind(ids), {0, static_cast<double>(end - 1), true}, layer, are_magnitudes});
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Port& port = network_.outputs[i];
      Tensor& output = outputs[i].tensor;
      const Shape due = with_batch(form_.samples, port.shape);
      if (output.shape() != due && output.shape() != Shape{form_.samples}) {
        throw SpecError(fmt::format(
            R"(the output "{}" is {} for a batch of {}. Change the model so that it has a result for each sample.)",
            port.name, format_shape(output.shape()), form_.samples));
      }
      output = ops::reshape(ops::as_float32(output), due);
    }
    return outputs;
  }

  std::vector<Scored> read_targets(const std::vector<Value>& outputs) {
    std::vector<Scored> scored;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const ScoreKind loss = objective_.outputs[i].loss.formula.kind;
      Shape shape = network_.outputs[i].shape;
      const ValueRange range = target_range(objective_.outputs[i].loss.formula, shape.back());
      if (takes_class_numbers(loss)) shape.back() = 1;
      scored.push_back(
          {network_.outputs[i].name, outputs[i], read_array(shape, range, Element::kFloat32)});
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (!objective_.outputs[i].has_sample_weights) continue;
      scored[i].weights = read_array(form_.arrays.at(arrays_read_).shape, {}, Element::kFloat32);
    }
    return scored;
  }

  // As in Keras, a frozen weight costs nothing.
  Tensor penalty() {
    graph_.enter({"the regularizers"});
    Tensor sum = ops::fill(graph_, {}, 0);
    for (const Tensor& term : trace_.penalties()) sum = sum + term;
    for (const Weight& weight : network_.parameters.weights) {
      if (weight.trainable && weight.regularizer.is_active()) {
        sum = sum + penalty_of(weight.regularizer, trace_.leaf_of(weight));
      }
    }
    return sum;
  }

  void learn(Tensor loss) {
    std::vector<Tensor> leaves;
    for (const Weight& weight : network_.parameters.weights) {
      if (weight.trainable) leaves.push_back(trace_.leaf_of(weight));
    }
    const std::vector<Tensor> gradients = ops::gradients(loss, leaves);
    for (std::size_t i = 0; i < leaves.size(); ++i) {
      graph_.store(gradients[i], {kGradientArray, leaves[i].node().as<Leaf>()->slot.offset});
    }
    trace_.store_updates();
    write_update(step_.graphs, network_.parameters, objective_.optimizer);
  }

  const Network& network_;
  const Objective& objective_;
  const StepForm& form_;
  StepGraphs step_;
  Graph& graph_;
  Trace trace_;
  std::size_t arrays_read_ = 0;
  std::vector<Tensor> verdicts_;
};

}  // namespace

StepGraphs write_step(const Network& network, const Objective& objective, const StepForm& form) {
  return StepWriter(network, objective, form).write();
}

}  // namespace stoker::trainer
