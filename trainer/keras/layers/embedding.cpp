// The layers that read ids or make masks.
#include <array>

#include "trainer/keras/layer_classes.hpp"
#include "trainer/keras/layers/axes.hpp"
#include "trainer/ops/gather.hpp"
#include "trainer/ops/reduce.hpp"

namespace stoker::trainer {
namespace {

LayerRecipe parse_embedding(LayerOptions& options) {
  const Shape shape{options.at("input_dim").whole_number(1, kMostUnits),
                    options.at("output_dim").whole_number(1, kMostUnits)};
  const WeightOptions table =
      options.weight("embeddings", {Initializer::Distribution::kUniform, 0, 0.05});
  const bool masks_zero = options.boolean("mask_zero", false);
  return [=](const LayerCall& call) {
    const Tensor given = call.any_input();
    const Tensor ids = ops::cast(given, Element::kInt32);
    call.trace.require_indices(given, shape[0]);
    Value rows{ops::gather(call.weight("vars/0", shape, table), ids)};
    if (masks_zero) rows.mask = ops::not_equal(ids, 0);
    return Results({rows});
  };
}

LayerRecipe parse_category_encoding(LayerOptions& options) {
  const std::uint64_t tokens = options.at("num_tokens").whole_number(1, 1 << 24);
  options.require_default("sparse", "false");
  const auto given = options.find("output_mode");
  const std::string mode = given ? given->text() : "multi_hot";
  if (mode != "one_hot" && mode != "multi_hot" && mode != "count") options.refuse("output_mode");
  return [=](const LayerCall& call) {
    Tensor ids = mode == "one_hot" ? call.any_input() : call.input(1);
    call.trace.require_indices(ids, tokens);
    ids = ops::cast(ids, Element::kInt32);
    if (mode == "one_hot") {
      if (ids.rank() > 1 && ids.shape().back() == 1) ids = ops::squeeze(ids, {ids.rank() - 1});
      return one_hot_along(ids, ids.rank(), tokens);
    }
    const Tensor each = one_hot_along(ids, 2, tokens);
    return ops::squeeze(mode == "count" ? ops::sum(each, {1}) : ops::max(each, {1}), {1});
  };
}

LayerRecipe parse_masking(LayerOptions& options) {
  return [padding = options.number("mask_value", 0)](const LayerCall& call) {
    const Tensor x = call.input();
    const Axes last{x.rank() - 1};
    const Tensor counts = ops::stop_gradient(ops::max(ops::not_equal(x, padding), last));
    return Results({Value{ops::where(counts, x, 0), ops::squeeze(counts, last)}});
  };
}

}  // namespace

LayerFamily embedding_layers() {
  static constexpr auto kClasses = std::to_array<LayerClass>({
      {"Embedding", "embedding", parse_embedding, kKeepsIntegers},
      {"CategoryEncoding", "category_encoding", parse_category_encoding, kKeepsIntegers},
      {"Masking", "masking", parse_masking},
  });
  return kClasses;
}

}  // namespace stoker::trainer
