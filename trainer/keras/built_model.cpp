#include "trainer/keras/built_model.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "common/error.hpp"

namespace stoker::trainer {
namespace {

// Keras files weights by a layer's class and its place among those of that class, not by its name.
std::vector<std::string> weight_groups(const std::vector<Layer>& layers) {
  std::map<std::string_view, std::size_t> seen;
  std::vector<std::string> groups;
  for (const Layer& layer : layers) {
    const std::size_t number = seen[layer.kind->stem]++;
    groups.push_back(fmt::format("layers/{}{}", layer.kind->stem,
                                 number == 0 ? "" : fmt::format("_{}", number)));
  }
  return groups;
}

// Integers wrap around and round where the trainer's floats would not. Other floats are converted.
void require_no_integer_arithmetic(const Architecture& architecture) {
  std::set<CallId> integers;
  for (const CallId& id : architecture.schedule) {
    const Layer& layer = architecture.layers[id.layer];
    const auto& reads = layer.calls[id.call];
    if (layer.is_input()
            ? dtype_kind(layer.input_dtype) == NumberKind::kFloat
            : !std::ranges::all_of(reads, [&](auto read) { return integers.contains(read); })) {
      continue;
    }
    const WithOtherTypes use = with_other_types(*layer.kind);
    if (layer.is_input() || use == WithOtherTypes::kMovesThem) {
      integers.insert(id);
    } else if (use == WithOtherTypes::kComputesInThem) {
      throw SpecError(fmt::format(
          "{} would compute in its input's integers, and the trainer computes in float32. Put a "
          R"(Rescaling before it, or give the Input the dtype "float32".)",
          layer.subject()));
    }
  }
}

}  // namespace

BuiltModel build_model(const Architecture& architecture, std::span<const Shape> input_shapes) {
  require_no_integer_arithmetic(architecture);
  BuiltModel model;
  Graph& graph = model.graph;
  const std::vector<std::string> groups = weight_groups(architecture.layers);
  std::vector<LayerSite> sites;
  sites.reserve(groups.size());
  for (const Layer& layer : architecture.layers) {
    sites.emplace_back(graph, layer.subject(), groups[sites.size()], layer.trainable);
  }

  const Ports& inputs = architecture.inputs;
  for (std::size_t i = 0; i < inputs.sources.size(); ++i) {
    model.results[inputs.sources[i]] = graph.add_input(inputs.names[i], input_shapes[i]);
  }
  for (const CallId& id : architecture.schedule) {
    const Layer& layer = architecture.layers[id.layer];
    if (layer.is_input()) continue;
    std::vector<TensorView> reads;
    for (const CallId& read : layer.calls[id.call]) reads.push_back(model.results.at(read));
    const std::size_t earlier_nodes = graph.nodes.size();
    model.results[id] = layer.recipe(sites[id.layer], reads);
    for (Node& node : std::span(graph.nodes).subspan(earlier_nodes)) node.layer = layer.subject();
    model.layer_of_weight.resize(graph.weights.size(), id.layer);
  }
  const Ports& outputs = architecture.outputs;
  for (std::size_t i = 0; i < outputs.sources.size(); ++i) {
    const TensorView& result = model.results.at(outputs.sources[i]);
    graph.outputs.push_back(
        {outputs.names[i], {result.id, result.shape.empty() ? Shape{1} : result.shape}});
  }

  if (std::ranges::none_of(graph.weights, &Weight::trainable)) {
    throw SpecError(
        R"(the model has no weights to train. Add a layer that has some, or set "trainable".)");
  }
  model.saved_order.resize(graph.weights.size());
  std::iota(model.saved_order.begin(), model.saved_order.end(), 0);
  std::ranges::stable_sort(model.saved_order, {}, [&](auto i) { return model.layer_of_weight[i]; });
  return model;
}

}  // namespace stoker::trainer
