#include "trainer/keras/layer_order.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "common/error.hpp"

namespace stoker::trainer {
namespace {

// Depth first, from the outputs back.
struct Walk {
  void visit(const CallId& id) {
    const Layer& layer = layers[id.layer];
    if (id.call >= layer.calls.size()) {
      throw SpecError(fmt::format(R"({} has no call number {}. Check the "inbound_nodes".)",
                                  layer.subject(), id.call));
    }
    if (const auto [seen, is_new] = finished.emplace(id, false); !is_new) {
      if (seen->second) return;
      throw SpecError(fmt::format(R"({} depends on its own result. Check the "inbound_nodes".)",
                                  layer.subject()));
    }
    arrival.emplace(id.layer, std::ssize(arrival));
    for (const ResultId& read : layer.calls[id.call].reads) visit(read.source());
    finished[id] = true;
    schedule.push_back(id);
  }

  const std::vector<Layer>& layers;
  std::map<CallId, bool> finished;
  std::map<std::size_t, std::ptrdiff_t> arrival;  // of each layer, counted as first met
  std::vector<CallId> schedule;
};

// The longest way to an output, as Keras reckons it.
struct Depths {
  explicit Depths(const Architecture& model) : of_layer(model.layers.size()) {
    for (auto id = model.schedule.rbegin(); id != model.schedule.rend(); ++id) {
      const std::ptrdiff_t depth = std::max(meet(*id), of_layer[id->layer]);
      of_layer[id->layer] = of_call[*id] = depth;
      for (const ResultId& read : model.layers[id->layer].calls[id->call].reads) {
        of_call[read.source()] = std::max(meet(read.source()), depth + 1);
      }
    }
  }

  std::ptrdiff_t meet(const CallId& id) {
    if (of_call.emplace(id, 0).second) as_met.push_back(id);
    return of_call[id];
  }

  std::vector<std::ptrdiff_t> of_layer;
  std::map<CallId, std::ptrdiff_t> of_call;
  std::vector<CallId> as_met;
};

// The moving statistics of a shared normalisation depend on the order of its calls, and a mask may
// be gone by the time that a layer reads it.
bool is_order_seen(const Layer& layer) {
  return layer.has_any([&](const Layer& inner) {
    const bool is_called_again =
        layer.calls.size() > 1 || !layer.shared_id.empty() || !inner.shared_id.empty();
    return inner.kind->has(kUnmasksInputs) ||
           (inner.training_effect == TrainingEffect::kBatchStatistics && is_called_again);
  });
}

// Depth first keeps a branch in the cache. Keras goes deepest first.
void schedule_as_keras_if_it_shows(Architecture& model, const Depths& depths) {
  if (std::ranges::none_of(model.layers, is_order_seen)) return;
  model.schedule = depths.as_met;
  std::ranges::stable_sort(model.schedule, {},
                           [&](const CallId& id) { return -depths.of_call.at(id); });
}

void rearrange(Architecture& model, const std::vector<std::size_t>& order) {
  std::vector<std::size_t> place(order.size());
  std::vector<Layer> sorted;
  for (const std::size_t layer : order) {
    place[layer] = sorted.size();
    sorted.push_back(std::move(model.layers[layer]));
  }
  model.layers = std::move(sorted);
  const auto renumber = [&](auto& ids) {
    for (auto& id : ids) id.layer = place[id.layer];
  };
  for (Layer& layer : model.layers) {
    for (Call& call : layer.calls) renumber(call.reads);
  }
  renumber(model.schedule);
  renumber(model.inputs.sources);
  renumber(model.outputs.sources);
}

}  // namespace

void order_layers(Architecture& model) {
  Walk walk{model.layers};
  for (const ResultId& output : model.outputs.sources) walk.visit(output.source());
  for (const ResultId& input : model.inputs.sources) walk.visit(input.source());  // if unused
  model.schedule = walk.schedule;
  std::vector<std::size_t> reached(model.layers.size());
  for (const CallId& id : model.schedule) ++reached[id.layer];
  for (std::size_t i = 0; i < model.layers.size(); ++i) {
    const Layer& layer = model.layers[i];
    if (reached[i] == 0 || reached[i] < layer.calls.size()) {
      throw SpecError(
          fmt::format("{} leads to no output. Connect it or remove it.", layer.subject()));
    }
  }

  const Depths depths(model);
  schedule_as_keras_if_it_shows(model, depths);
  std::vector<std::size_t> order(model.layers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t layer) {
    return std::pair(-depths.of_layer[layer], walk.arrival.at(layer));
  });
  rearrange(model, order);
}

}  // namespace stoker::trainer
