#include "trainer/keras/layers/cells.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/text.hpp"
#include "trainer/keras/initializers.hpp"
#include "trainer/ops/convolution.hpp"
#include "trainer/ops/matmul.hpp"
#include "trainer/ops/recurrence.hpp"
#include "trainer/ops/views.hpp"

namespace stoker::trainer {
namespace {

constexpr std::uint64_t kMostUnrolledSteps = 2048;

// To Keras, null is linear.
Activation parse_cell_activation(LayerOptions& options, std::string_view key,
                                 const Activation& usual) {
  const auto given = options.find(key);
  Activation chosen = options.has_null(key) ? Activation{} : usual;
  if (given) options.attempt([&] { chosen = parse_activation(given); });
  return chosen;
}

WindowOptions parse_cell_window(LayerOptions& options, std::size_t axes) {
  options.require_default("data_format", R"("channels_last")");
  WindowOptions window{parse_extents(options.at("kernel_size"), axes),
                       parse_extents(options, "strides", Shape(axes, 1)),
                       parse_extents(options, "dilation_rate", Shape(axes, 1)),
                       parse_padding(options, false)};
  if (std::ranges::max(window.strides) > 1 && std::ranges::max(window.dilation) > 1) {
    options.at("strides").refuse(R"(1 where there is a "dilation_rate")");
  }
  return window;
}

// What ops::recur has for the cell, if it has the cell.
std::optional<CellActivation> built_in_activation(const Cell& cell) {
  if (cell.window || cell.gate_activation.name != "sigmoid" ||
      (cell.form != CellForm::kLstm && !cell.resets_after)) {
    return std::nullopt;
  }
  if (cell.activation.name == "tanh") return CellActivation::kTanh;
  if (cell.activation.name == "relu") return CellActivation::kRelu;
  if (cell.activation.name == "linear") return CellActivation::kLinear;
  return std::nullopt;
}

// A cell's steps, as operations of their own.
class Unrolling {
 public:
  Unrolling(const LayerCall& call, const Cell& cell, const ops::CellWeights& weights)
      : call_(call), cell_(cell), weights_(weights) {}

  CellRun run(const Sequence& sequence) {
    const std::uint64_t steps = sequence.steps.shape()[1];
    require_unrollable(call_, steps);
    const Tensor inputs = ops::as_float32(projected(sequence.steps));
    // A recurrence is float32, whatever the layer's other products are.
    const Scope scope = call_.graph().scope();
    call_.graph().enter({scope.name});
    Shape shape = sample_shape(inputs);
    shape.back() = cell_.units;
    std::vector<Tensor> state = first_state(sequence, shape);
    prepare_recurrence(shape);

    std::vector<Tensor> outputs;
    for (std::uint64_t count = 0; count < steps; ++count) {
      const std::uint64_t step = sequence.is_read_backwards ? steps - 1 - count : count;
      std::vector<Tensor> next = advance(step_of(inputs, 0, step), state);
      Tensor output = next[0];
      if (sequence.mask) {
        const Tensor counts = step_of(*sequence.mask, 1, step);
        for (std::size_t i = 0; i < next.size(); ++i)
          next[i] = ops::where(counts, next[i], state[i]);
        // A masked step repeats the last output, which is the state unless one was given.
        const bool repeats = !sequence.zeroes_masked_outputs;
        output = repeats && sequence.first_state.empty()
                     ? next[0]
                     : ops::where(counts, next[0], repeats && count > 0 ? Term(outputs.back()) : 0);
      }
      state = next;
      outputs.push_back(output);
    }
    call_.graph().enter(scope);
    return {ops::stack(outputs, 0), outputs.back(), state};
  }

 private:
  // The recurrent kernel for some of the gates, and what dropout does to its input.
  struct Block {
    Tensor kernel;
    Term factors;
  };

  Tensor gates_of(Tensor x, std::size_t first, std::size_t count = 1) const {
    return ops::slice(x, x.rank() - 1, static_cast<std::int64_t>(first * cell_.units),
                      count * cell_.units);
  }

  Tensor times(Tensor x, Tensor kernel, const std::optional<WindowOptions>& window) const {
    return window ? ops::convolve(x, kernel, place_window(call_, *window, x))
                  : ops::matmul(x, kernel);
  }

  static Tensor side_by_side(const std::vector<Tensor>& parts) {
    return ops::concatenate(parts, parts[0].rank() - 1);
  }

  // The input's part of the gates of all steps, as (steps, samples, ..., gates).
  Tensor projected(Tensor x) const {
    x = ops::swap_axes(x, 0, 1);
    Shape draws = x.shape();
    draws[0] = 1;
    Shape folded = sample_shape(x);
    folded[0] *= x.shape()[0];
    // Where Keras has recurrent dropout or convolves, each gate has its own draws.
    const bool by_gate =
        !cell_.dropout.is_idle(call_) && (cell_.window || cell_.recurrent_dropout.rate() > 0);
    std::vector<Tensor> parts;
    while (parts.size() < (by_gate ? cell_.gates() : 1)) {
      const std::size_t gate = parts.size();
      parts.push_back(times(ops::reshape(cell_.dropout.apply(call_, x, draws), folded),
                            by_gate ? gates_of(weights_.kernel, gate) : weights_.kernel,
                            cell_.window));
    }
    const Tensor sums = side_by_side(parts);
    return ops::reshape(sums + (cell_.resets_after ? step_of(weights_.bias, 0, 0) : weights_.bias),
                        with_batch(x.shape()[0], with_batch(x.shape()[1], sample_shape(sums))));
  }

  std::vector<Tensor> first_state(const Sequence& sequence, const Shape& shape) const {
    std::vector<Tensor> state;
    for (const Tensor& given : sequence.first_state) {
      if (given.shape() != shape) {
        call_.refuse(fmt::format(
            R"(has states of {}, but gets {} as "initial_state". Change either.)",
            format_shape({shape.begin() + 1, shape.end()}), format_shape(sample_shape(given))));
      }
      state.push_back(ops::as_float32(given));
    }
    state.resize(cell_.states(), ops::fill(call_.graph(), shape, 0));
    return state;
  }

  // The last gate of a GRU that resets first reads another state than the rest.
  void prepare_recurrence(const Shape& shape) {
    const bool by_gate = !cell_.recurrent_dropout.is_idle(call_);
    const std::size_t together = cell_.gates() - (resets_first() ? 1 : 0);
    const Tensor ones = ops::fill(call_.graph(), shape, 1);
    for (std::size_t gate = 0; gate < cell_.gates();) {
      const std::size_t count = by_gate || gate > 0 ? 1 : together;
      blocks_.push_back({gates_of(weights_.recurrent_kernel, gate, count),
                         cell_.recurrent_dropout.apply(call_, ones, shape)});
      gate += count;
    }
    if (cell_.resets_after) recurrent_bias_ = step_of(weights_.bias, 0, 1);
    if (!cell_.window) return;
    const Shape plain(cell_.window->size.size(), 1);
    recurrent_window_ = WindowOptions{cell_.window->size, plain, plain, Padding::kSame};
  }

  bool resets_first() const { return cell_.form == CellForm::kGru && !cell_.resets_after; }

  Tensor recurrence(Tensor h, std::span<const Block> blocks) const {
    std::vector<Tensor> parts;
    for (const Block& block : blocks) {
      parts.push_back(times(h * block.factors, block.kernel, recurrent_window_));
    }
    return side_by_side(parts);
  }

  std::vector<Tensor> advance(Tensor input, const std::vector<Tensor>& state) const {
    const Tensor h = state[0];
    if (cell_.form == CellForm::kGru) return {advance_gru(input, h)};
    const Tensor sums = input + recurrence(h, blocks_);
    if (cell_.form == CellForm::kSimple) return {cell_.activation(sums)};
    const auto gate = [&](std::size_t number) {
      return cell_.gate_activation(gates_of(sums, number));
    };
    const Tensor carry = gate(1) * state[1] + gate(0) * cell_.activation(gates_of(sums, 2));
    return {gate(3) * cell_.activation(carry), carry};
  }

  Tensor advance_gru(Tensor input, Tensor h) const {
    const std::span<const Block> blocks(blocks_);
    const Tensor inner =
        recurrence(h, blocks.first(blocks.size() - (resets_first() ? 1 : 0))) + recurrent_bias_;
    const auto gate = [&](std::size_t number) {
      return cell_.gate_activation(gates_of(input, number) + gates_of(inner, number));
    };
    const Tensor update = gate(0);
    const Tensor reset =
        resets_first() ? recurrence(gate(1) * h, blocks.last(1)) : gate(1) * gates_of(inner, 2);
    return update * h + (1 - update) * cell_.activation(gates_of(input, 2) + reset);
  }

  const LayerCall& call_;
  const Cell& cell_;
  ops::CellWeights weights_;
  std::vector<Block> blocks_;
  Term recurrent_bias_ = 0;
  std::optional<WindowOptions> recurrent_window_;
};

}  // namespace

Cell::Cell(LayerOptions& options, CellForm its_form, std::size_t window_axes)
    : form(its_form),
      units(options.at(window_axes > 0 ? "filters" : "units").whole_number(1, kMostUnits)),
      activation(parse_cell_activation(options, "activation", {ops::tanh, "tanh"})),
      has_bias(options.boolean("use_bias", true)),
      resets_after(form == CellForm::kGru && options.boolean("reset_after", true)),
      kernel(options.weight("kernel", glorot_uniform())),
      recurrent_kernel(options.weight("recurrent", {Initializer::Distribution::kOrthogonal, 0, 1})),
      bias(options.weight("bias")),
      dropout(options, "dropout"),
      recurrent_dropout(options, "recurrent_dropout") {
  if (form != CellForm::kSimple) {
    gate_activation =
        parse_cell_activation(options, "recurrent_activation", {ops::sigmoid, "sigmoid"});
  }
  if (form == CellForm::kLstm)
    bias.initializer.opens_forget_gate = options.boolean("unit_forget_bias", true);
  if (window_axes > 0) window = parse_cell_window(options, window_axes);
}

CellRun Cell::run(const LayerCall& call, const std::string& group, const Sequence& sequence,
                  bool wants_state) const {
  const Shape& shape = sequence.steps.shape();
  const std::uint64_t outputs = units * gates();
  const auto kernel_shape = [&](std::uint64_t inputs) {
    Shape whole = window ? window->size : Shape{};
    whole.insert(whole.end(), {inputs, outputs});
    return whole;
  };
  const Shape bias_shape = resets_after ? Shape{2, outputs} : Shape{outputs};
  const ops::CellWeights weights{
      call.weight(group + "vars/0", kernel_shape(shape.back()), kernel),
      call.weight(group + "vars/1", kernel_shape(units), recurrent_kernel),
      has_bias ? call.weight(group + "vars/2", bias_shape, bias)
               : ops::fill(call.graph(), bias_shape, 0)};

  const auto built_in = built_in_activation(*this);
  if (!built_in || sequence.mask || !sequence.first_state.empty() ||
      !recurrent_dropout.is_idle(call) || (wants_state && form == CellForm::kLstm)) {
    return Unrolling(call, *this, weights).run(sequence);
  }
  const Tensor x =
      ops::swap_axes(dropout.apply(call, sequence.steps, {shape[0], 1, shape[2]}), 0, 1);
  const Tensor all =
      ops::recur(sequence.is_read_backwards ? ops::flip(x, 0) : x, weights,
                 form == CellForm::kLstm ? CellKind::kLstm : CellKind::kGru, *built_in);
  const Tensor last = step_of(all, 0, shape[1] - 1);
  return {all, last, {last}};
}

void require_unrollable(const LayerCall& call, std::uint64_t steps) {
  if (steps <= kMostUnrolledSteps) return;
  call.refuse(
      fmt::format("takes its steps one by one, as docs/wiring.md explains, and so at most {} "
                  "of them, but gets {}. Shorten the sequences, or train this model in "
                  "Keras, fed by Loader.keras().",
                  format_count(kMostUnrolledSteps), format_count(steps)));
}

Tensor step_of(Tensor x, std::size_t axis, std::uint64_t step) {
  return ops::squeeze(ops::slice(x, axis, static_cast<std::int64_t>(step), 1), {axis});
}

}  // namespace stoker::trainer
