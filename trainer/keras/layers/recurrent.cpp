#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "common/text.hpp"
#include "trainer/keras/initializers.hpp"
#include "trainer/keras/layer_classes.hpp"
#include "trainer/keras/layers/cells.hpp"
#include "trainer/keras/layers/masks.hpp"
#include "trainer/keras/wiring.hpp"
#include "trainer/ops/views.hpp"

namespace stoker::trainer {
namespace {

struct CellClass {
  std::string_view name;
  CellForm form;
  std::size_t window_axes = 0;
  std::string_view stem;  // of one that is a cell to Keras, and no layer
};

constexpr auto kLayersOfOneCell = std::to_array<CellClass>({
    {"LSTM", CellForm::kLstm},
    {"GRU", CellForm::kGru},
    {"SimpleRNN", CellForm::kSimple},
    {"ConvLSTM1D", CellForm::kLstm, 1},
    {"ConvLSTM2D", CellForm::kLstm, 2},
    {"ConvLSTM3D", CellForm::kLstm, 3},
});

constexpr auto kCells = std::to_array<CellClass>({
    {"LSTMCell", CellForm::kLstm, 0, "lstm_cell"},
    {"GRUCell", CellForm::kGru, 0, "gru_cell"},
    {"SimpleRNNCell", CellForm::kSimple, 0, "simple_rnn_cell"},
});

const CellClass& cell_class_of(const JsonValue& entry, std::span<const CellClass> classes) {
  const std::string name = keras_class_of(entry);
  std::vector<std::string> names;
  for (const CellClass& candidate : classes) {
    if (candidate.name == name) return candidate;
    names.emplace_back(candidate.name);
  }
  refuse_unimplemented(entry, "layer", name, names);
}

// Has `parse` read a layer or cell that is part of another. Returns whether it is trainable.
bool parse_part(const JsonValue& entry, LayerOptions& owner,
                const std::function<void(LayerOptions&)>& parse) {
  entry.allow_keys(
      {"class_name", "config", "module", "registered_name", "build_config", "shared_object_id"});
  LayerOptions options{
      {entry.at("config"), fmt::format(R"(the {} at "{}")", keras_class_of(entry), entry.path())},
      owner.draws_weights};
  options.skip("name");
  if (options.policy() != "float32") options.inner_policy = options.policy();
  const bool trainable = options.boolean("trainable", true);
  parse(options);
  options.finish();
  if (options.training_effect != TrainingEffect::kNone)
    owner.training_effect = options.training_effect;
  if (!options.inner_policy.empty()) owner.inner_policy = options.inner_policy;
  return trainable;
}

struct RecurrentLayer {
  struct PlacedCell {
    Cell cell;
    std::string group;
  };

  RecurrentLayer() = default;
  // `only` is null for an RNN, which is given its cells.
  RecurrentLayer(LayerOptions& options, const CellClass* only)
      : returns_sequences(options.boolean("return_sequences", false)),
        returns_state(options.boolean("return_state", false)),
        reads_backwards(options.boolean("go_backwards", false)),
        zeroes_masked_outputs(options.boolean("zero_output_for_mask", false)) {
    options.skip("unroll");  // how Keras computes, not what
    options.require_default("stateful", "false");
    if (only == nullptr) {
      parse_cells(options.at("cell"), options);
      return;
    }
    options.skip("use_cudnn");  // likewise
    cells.push_back({Cell(options, only->form, only->window_axes), "cell/"});
  }

  void parse_cells(const JsonValue& entry, LayerOptions& options) {
    is_stack = keras_class_of(entry) == "StackedRNNCells";
    std::map<std::string_view, std::size_t> seen;
    const auto add_cell = [&](const JsonValue& item, LayerOptions& owner) {
      const CellClass& kind = cell_class_of(item, kCells);
      const std::string group =
          is_stack ? fmt::format("cell/cells/{}/", numbered(kind.stem, seen[kind.stem]++))
                   : "cell/";
      const auto parse = [&](LayerOptions& own) { cells.push_back({Cell(own, kind.form), group}); };
      if (!parse_part(item, owner, parse)) cells.back().cell.freeze();
    };
    if (!is_stack) return add_cell(entry, options);
    const bool trainable = parse_part(entry, options, [&](LayerOptions& stack) {
      const std::vector<JsonValue> items = stack.at("cells").items();
      if (items.empty() || items.size() > kMostCells) {
        stack.at("cells").refuse(fmt::format("a list of 1 to {} cells", kMostCells));
      }
      for (const JsonValue& item : items) add_cell(item, stack);
    });
    if (!trainable) freeze();
  }

  void freeze() {
    for (PlacedCell& placed : cells) placed.cell.freeze();
  }

  // Its output, and its last state if it returns that. `group` is empty, or the place of its
  // weights among its wrapper's.
  std::vector<Tensor> apply(const LayerCall& call, const std::string& group,
                            std::vector<Tensor> first_state) const {
    const Cell& first = cells.front().cell;
    Sequence sequence{call.input(first.sample_axes()), reads_backwards, std::move(first_state)};
    // Beside a state, Keras passes on only a mask that it is given by name.
    if (sequence.first_state.empty() || call.saved->find("mask") != nullptr) {
      sequence.mask = mask_by_step(call, call.values.front());
    }
    sequence.zeroes_masked_outputs = zeroes_masked_outputs;
    require_implemented(call, sequence);
    std::optional<CellRun> run;
    for (const PlacedCell& placed : cells) {
      if (run) sequence = {ops::swap_axes(run->outputs, 0, 1)};
      run = placed.cell.run(call, group + placed.group, sequence, returns_state);
    }
    std::vector<Tensor> results{returns_sequences ? ops::swap_axes(run->outputs, 0, 1)
                                                  : run->last_output};
    if (returns_state)
      results.insert(results.end(), run->last_state.begin(), run->last_state.end());
    for (const Tensor& result : results) call.penalize(activity, result);
    return results;
  }

  void require_implemented(const LayerCall& call, const Sequence& sequence) const {
    const Cell& first = cells.front().cell;
    const bool has_state = !sequence.first_state.empty();
    const auto refuse_if = [&](bool is_so, std::string_view problem) {
      if (!is_so) return;
      call.refuse(fmt::format("{}, or train this model in Keras, fed by Loader.keras().", problem));
    };
    refuse_if(is_stack && (sequence.mask || has_state || returns_state),
              "stacks cells, and so takes no mask or state, and returns no state. Stack layers");
    refuse_if(sequence.mask && first.window, "convolves, and so takes no mask. Leave that out");
    if (has_state && sequence.first_state.size() != first.states()) {
      call.refuse(fmt::format(R"(has {}, but gets {} as "initial_state". Change its call.)",
                              counted(first.states(), "state"), sequence.first_state.size()));
    }
  }

  static constexpr std::size_t kMostCells = 64;

  bool returns_sequences = false;
  bool returns_state = false;
  bool reads_backwards = false;
  bool zeroes_masked_outputs = false;
  bool is_stack = false;
  std::vector<PlacedCell> cells;
  Regularizer activity;  // of a wrapped one
};

std::vector<Tensor> first_state_of(const LayerCall& call) {
  std::vector<Tensor> state;
  if (const Argument* given = call.saved->find("initial_state")) {
    for (const Value& value : call.values_of(*given)) state.push_back(value.tensor);
  }
  return state;
}

// The first `sequences` of them have the input's mask.
Results with_masks(const LayerCall& call, const std::vector<Tensor>& tensors,
                   std::size_t sequences) {
  std::vector<Value> values;
  values.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    values.push_back({tensor, values.size() < sequences ? call.values.front().mask : std::nullopt});
  }
  return Results(values);
}

LayerRecipe parse_recurrent(LayerOptions& options) {
  const auto* only = std::ranges::find(kLayersOfOneCell, options.kind->name, &CellClass::name);
  const RecurrentLayer layer(options, only == kLayersOfOneCell.end() ? nullptr : only);
  return [=](const LayerCall& call) {
    return with_masks(call, layer.apply(call, "", first_state_of(call)),
                      layer.returns_sequences ? 1 : 0);
  };
}

RecurrentLayer parse_direction(const JsonValue& entry, LayerOptions& wrapper) {
  const CellClass* only =
      keras_class_of(entry) == "RNN" ? nullptr : &cell_class_of(entry, kLayersOfOneCell);
  RecurrentLayer layer;
  const bool trainable = parse_part(entry, wrapper, [&](LayerOptions& options) {
    layer = RecurrentLayer(options, only);
    if (const auto given = options.find("activity_regularizer"))
      layer.activity = parse_regularizer(*given);
  });
  if (!trainable) layer.freeze();
  layer.zeroes_masked_outputs = layer.returns_sequences;
  return layer;
}

// Empty for None.
std::string parse_merge_mode(LayerOptions& options) {
  const auto mode = options.find("merge_mode");
  if (!mode) return options.has_null("merge_mode") ? "" : "concat";
  for (const char* known : {"concat", "sum", "ave", "mul"}) {
    if (mode->is_text(known)) return known;
  }
  mode->refuse(R"("concat", "sum", "ave", "mul" or null)");
}

std::vector<Tensor> merge_directions(const LayerCall& call, std::string_view mode, Tensor a,
                                     Tensor b) {
  if (mode.empty()) return {a, b};
  if (mode == "concat") return {ops::concatenate(std::array{a, b}, a.rank() - 1)};
  if (a.shape() != b.shape()) {
    call.refuse(R"(has directions of two widths. Give them one, or change "merge_mode".)");
  }
  return {mode == "mul" ? a * b : (a + b) * (mode == "ave" ? 0.5 : 1)};
}

LayerRecipe parse_bidirectional(LayerOptions& options) {
  const RecurrentLayer forward = parse_direction(options.at("layer"), options);
  const auto given = options.find("backward_layer");
  RecurrentLayer backward = given ? parse_direction(*given, options) : forward;
  if (!given) backward.reads_backwards = true;
  if (backward.reads_backwards == forward.reads_backwards ||
      backward.returns_sequences != forward.returns_sequences ||
      backward.returns_state != forward.returns_state) {
    options.at(given ? "backward_layer" : "layer")
        .refuse(
            R"(unlike the other direction in "go_backwards", and like it in "return_sequences" )"
            R"(and "return_state")");
  }
  return [=, mode = parse_merge_mode(options)](const LayerCall& call) {
    const std::vector<Tensor> state = first_state_of(call);
    if (state.size() == 1)
      call.refuse(R"(needs an "initial_state" for each direction. Give both.)");
    const auto half = state.begin() + std::ssize(state) / 2;
    const std::vector<Tensor> there = forward.apply(call, "forward_layer/", {state.begin(), half});
    const std::vector<Tensor> back = backward.apply(call, "backward_layer/", {half, state.end()});
    std::vector<Tensor> results = merge_directions(
        call, mode, there[0], forward.returns_sequences ? ops::flip(back[0], 1) : back[0]);
    const std::size_t sequences = forward.returns_sequences ? results.size() : 0;
    results.insert(results.end(), there.begin() + 1, there.end());
    results.insert(results.end(), back.begin() + 1, back.end());
    return with_masks(call, results, sequences);
  };
}

constexpr LayerClass recurrent_class(std::string_view name, std::string_view stem,
                                     LayerRecipe (*parse)(LayerOptions&) = parse_recurrent) {
  return {name, stem, parse, kConvertsIntegers | kReadsMask | kPassedMaskBefore316,
          "sequences initial_state mask"};
}

}  // namespace

LayerFamily recurrent_layers() {
  static constexpr std::array kClasses{
      recurrent_class("LSTM", "lstm"),
      recurrent_class("GRU", "gru"),
      recurrent_class("SimpleRNN", "simple_rnn"),
      recurrent_class("RNN", "rnn"),
      recurrent_class("ConvLSTM1D", "conv_lstm1d"),
      recurrent_class("ConvLSTM2D", "conv_lstm2d"),
      recurrent_class("ConvLSTM3D", "conv_lstm3d"),
      recurrent_class("Bidirectional", "bidirectional", parse_bidirectional),
  };
  return kClasses;
}

}  // namespace stoker::trainer
