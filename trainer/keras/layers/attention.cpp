#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "common/text.hpp"
#include "trainer/keras/initializers.hpp"
#include "trainer/keras/layer_classes.hpp"
#include "trainer/keras/layers/axes.hpp"
#include "trainer/keras/layers/dropout.hpp"
#include "trainer/keras/layers/masks.hpp"
#include "trainer/keras/layers/projections.hpp"
#include "trainer/ops/matmul.hpp"
#include "trainer/ops/reduce.hpp"
#include "trainer/ops/softmax.hpp"

namespace stoker::trainer {
namespace {

Tensor last_two_swapped(Tensor x) {
  return ops::swap_axes(x, x.rank() - 2, x.rank() - 1);
}

void narrow_mask(std::optional<Tensor>& mask, Tensor further) {
  mask = mask ? *mask * further : further;
}

// How far each query's step is past each key's, as (1, queries, keys).
Tensor steps_past(Graph& graph, std::uint64_t queries, std::uint64_t keys) {
  const Tensor grid = ops::fill(graph, {1, queries, keys}, 0);
  return ops::count_along(grid, 1) - ops::count_along(grid, 2);
}

// With a new axis that has `following` axes after it.
Tensor with_axis_before(const LayerCall& call, Tensor mask, std::size_t following) {
  if (mask.rank() < following) call.refuse("gets a mask with too few axes. Give it another.");
  return ops::expand_dims(mask, mask.rank() - following);
}

Shape followed_by(Shape shape, const Shape& more) {
  shape.insert(shape.end(), more.begin(), more.end());
  return shape;
}

// Between (samples, any axes, heads, width) and (the axes not attended along, heads, places,
// width).
struct HeadLayout {
  Tensor to_heads(Tensor x) const { return ops::permute(x, order); }
  Tensor flattened(Tensor x) const {
    Shape shape = x.shape();
    shape.resize(order.size() - attended.size() - 1);
    return ops::reshape(x, followed_by(shape, {x.size() / element_count(shape) / x.shape().back(),
                                               x.shape().back()}));
  }
  Tensor from_heads(Tensor x, Shape shape) const {
    shape.back() = x.shape().back();
    Axes back(order.size());
    for (std::size_t axis = 0; axis < order.size(); ++axis) back[order[axis]] = axis;
    return ops::permute(ops::reshape(x, shape), back);
  }

  Axes attended;
  Axes order;
};

class HeadedAttention {
 public:
  HeadedAttention(LayerOptions& options, bool is_grouped)
      : is_grouped_(is_grouped),
        heads_(count(options, is_grouped ? "num_query_heads" : "num_heads")),
        key_heads_(is_grouped ? count(options, "num_key_value_heads") : heads_),
        key_width_(count(options, is_grouped ? "head_dim" : "key_dim")),
        value_width_(!is_grouped && options.find("value_dim") ? count(options, "value_dim")
                                                              : key_width_),
        window_(options.find("sliding_window") ? count(options, "sliding_window") : 0),
        has_bias_(options.boolean("use_bias", true)),
        has_gate_(options.boolean("use_gate", false)),
        kernel_(options.weight("kernel", glorot_uniform())),
        bias_(options.weight("bias")),
        dropout_(options, "dropout"),
        activity_(is_grouped ? options.activity : std::exchange(options.activity, {})) {
    options.skip("flash_attention");  // how Keras computes, not what
    if (heads_ % key_heads_ != 0) {
      options.at("num_query_heads").refuse(R"(a multiple of "num_key_value_heads")");
    }
    if (is_grouped) return;
    if (const auto shape = options.find("output_shape")) {
      for (const JsonValue& item : shape->is_list() ? shape->items() : std::vector{*shape}) {
        output_shape_.push_back(item.whole_number(1, kMostUnits));
      }
    }
    if (const auto axes = options.find("attention_axes")) axes_ = parse_axes(*axes);
  }

  Results operator()(const LayerCall& call) const {
    const Value query{is_grouped_ ? call.input(2) : call.input(), call.values.front().mask};
    const auto value = call.argument("value");
    if (!value) call.refuse(R"(needs a "value" besides its query. Change its call.)");
    const Value key = call.argument("key").value_or(Value{value->tensor});
    const HeadLayout layout = layout_for(call, query.tensor, key.tensor, value->tensor);
    const auto project = [&](std::string_view name, Tensor x, std::uint64_t heads,
                             std::uint64_t width) {
      return into_heads(call, layout, name, x, {heads, width});
    };
    const Tensor queries = project("query", query.tensor, heads_, key_width_);
    const Tensor keys = project("key", key.tensor, key_heads_, key_width_);
    const auto gate = has_gate_ ? std::optional(project("gate", query.tensor, heads_, value_width_))
                                : std::nullopt;
    const Tensor values = project("value", value->tensor, key_heads_, value_width_);

    Shape pairs = queries.shape();
    pairs.pop_back();
    pairs = followed_by(pairs, extents_along(key.tensor, layout.attended));
    const auto for_each_query = [&](Tensor x) {
      return layout.flattened(is_grouped_ ? ops::repeat(x, 1, heads_ / key_heads_) : x);
    };
    const Tensor scores =
        ops::matmul(layout.flattened(queries * (1 / std::sqrt(static_cast<double>(key_width_)))),
                    last_two_swapped(for_each_query(keys)));
    std::optional<Tensor> mask = mask_of_pairs(call, query, key, *value, layout, pairs);
    if (mask && layout.attended.size() > 1) {
      mask = ops::reshape(ops::broadcast(*mask, pairs), scores.shape());
    }
    const auto [mixed, shares] = attend(call, scores, mask, for_each_query(values));

    Tensor heads = layout.from_heads(mixed, queries.shape());
    if (gate) heads = heads * layout.from_heads(ops::sigmoid(*gate), queries.shape());
    if (gate) call.penalize(activity_, layout.from_heads(ops::sigmoid(*gate), queries.shape()));
    std::vector<Value> results{{out_of_heads(call, heads, query.tensor), query.mask}};
    if (shares) results.push_back({ops::reshape(*shares, pairs)});
    return Results(results);
  }

 private:
  static std::uint64_t count(LayerOptions& options, std::string_view key) {
    return options.at(key).whole_number(1, kMostUnits);
  }

  HeadLayout layout_for(const LayerCall& call, Tensor query, Tensor key, Tensor value) const {
    const std::size_t rank = query.rank();
    HeadLayout layout;
    for (const double named : axes_) layout.attended.push_back(call.axis(named, query));
    for (std::size_t axis = 1; axes_.empty() && axis + 1 < rank; ++axis)
      layout.attended.push_back(axis);
    layout.order = axes_other_than(query, layout.attended);
    bool fits = rank > 2 && key.rank() == rank && value.rank() == rank &&
                layout.order.size() + layout.attended.size() == rank &&
                layout.order.back() == rank - 1;
    for (std::size_t axis = 0; fits && axis + 1 < rank; ++axis) {
      fits = key.shape()[axis] == value.shape()[axis] &&
             (key.shape()[axis] == query.shape()[axis] ||
              std::ranges::count(layout.attended, axis) > 0);
    }
    if (!fits) {
      call.refuse(fmt::format(
          R"(cannot attend from samples of {} to keys of {} and values of {}. Change them, or "attention_axes".)",
          format_shape(sample_shape(query)), format_shape(sample_shape(key)),
          format_shape(sample_shape(value))));
    }
    layout.order.insert(layout.order.end(), layout.attended.begin(), layout.attended.end());
    layout.order.push_back(rank);
    return layout;
  }

  // Keras files each under the first name that it has for it.
  Tensor weight(const LayerCall& call, std::string_view name, int number, const Shape& shape,
                const WeightOptions& options) const {
    const char* prefix = is_grouped_ || name == "gate" ? "_" : "";
    return call.weight(fmt::format("{}{}_dense/vars/{}", prefix, name, number), shape, options);
  }

  // The bias comes after the change of layout, so that one pass does both.
  Tensor into_heads(const LayerCall& call, const HeadLayout& layout, std::string_view name,
                    Tensor x, const Shape& heads) const {
    Shape shape = x.shape();
    const Shape whole = with_batch(shape.back(), heads);
    const std::uint64_t outputs = element_count(heads);
    const Tensor kernel =
        weight(call, name, 0, whole, with_fans(kernel_, whole, static_cast<double>(outputs)));
    shape.pop_back();
    Tensor y = layout.to_heads(ops::reshape(
        ops::matmul(x, ops::reshape(kernel, {whole[0], outputs})), followed_by(shape, heads)));
    if (has_bias_) {
      const Shape spread = followed_by(Shape(shape.size(), 1), heads);
      y = y + layout.to_heads(ops::reshape(weight(call, name, 1, heads, bias_), spread));
    }
    if (name != "gate") call.penalize(activity_, y);
    return y;
  }

  Tensor out_of_heads(const LayerCall& call, Tensor heads, Tensor query) const {
    Shape places = query.shape();
    const Shape wanted = output_shape_.empty() ? Shape{places.back()} : output_shape_;
    const Shape whole = followed_by({heads_, value_width_}, wanted);
    const std::uint64_t outputs = element_count(wanted);
    const Tensor kernel =
        weight(call, "output", 0, whole, with_fans(kernel_, whole, static_cast<double>(outputs)));
    places.back() = heads_ * value_width_;
    Tensor y =
        ops::matmul(ops::reshape(heads, places), ops::reshape(kernel, {places.back(), outputs}));
    places.pop_back();
    y = ops::reshape(y, followed_by(places, wanted));
    if (has_bias_) y = y + weight(call, "output", 1, wanted, bias_);
    call.penalize(activity_, y);
    return y;
  }

  // It broadcasts to `pairs`.
  std::optional<Tensor> mask_of_pairs(const LayerCall& call, const Value& query, const Value& key,
                                      const Value& value, const HeadLayout& layout,
                                      const Shape& pairs) const {
    std::optional<Tensor> mask = call.mask_argument("attention_mask");
    const auto narrow_by = [&](const char* name, const Value& of, std::size_t following) {
      // MultiHeadAttention goes by the query's own mask, whatever it is given.
      auto given = following == 0 && !is_grouped_ ? std::nullopt : call.mask_argument(name);
      if (given || of.mask)
        narrow_mask(mask, with_axis_before(call, given ? *given : *of.mask, following));
    };
    narrow_by("query_mask", query, 0);
    narrow_by("value_mask", value, 1);
    narrow_by("key_mask", key, 1);
    const Tensor past = steps_past(call.graph(), query.tensor.shape()[1], value.tensor.shape()[1]);
    if (call.flag("use_causal_mask")) narrow_mask(mask, ops::less_equal(0, past));
    if (window_ > 0) narrow_mask(mask, ops::less(ops::abs(past), static_cast<double>(window_)));
    while (mask && mask->rank() < pairs.size()) {
      mask = with_axis_before(call, *mask, 2 * layout.attended.size());
    }
    if (mask) require_mask_fits(call, *mask, pairs);
    return mask;
  }

  // The mixed values, and the shares if the call asks for them.
  std::pair<Tensor, std::optional<Tensor>> attend(const LayerCall& call, Tensor scores,
                                                  const std::optional<Tensor>& mask,
                                                  Tensor values) const {
    const Axes last{scores.rank() - 1};
    if (call.flag("return_attention_scores")) {
      const Tensor shares =
          mask ? masked_softmax(call, scores, *mask, last) : ops::softmax(scores, last);
      return {ops::matmul(dropout_.apply(call, shares, shares.shape()), values), shares};
    }
    // The softmax's division waits until after the product, where there is less to divide. That
    // saves a pass over the scores in each direction.
    if (mask) scores = ops::where(*mask, scores, kMaskedScore);
    Tensor powers = ops::exp(scores - ops::stop_gradient(ops::max(scores, last)));
    const Tensor sums = ops::sum(powers, last);
    // A query that may see no key gets zeros, except on Keras's short way, where it gets the mean.
    const bool takes_short_way = dropout_.rate() == 0 && call.any_input().rank() == 3;
    if (mask && !takes_short_way) powers = powers * *mask;
    return {ops::matmul(dropout_.apply(call, powers, powers.shape()), values) / sums, std::nullopt};
  }

  bool is_grouped_;
  std::uint64_t heads_;
  std::uint64_t key_heads_;
  std::uint64_t key_width_;
  std::uint64_t value_width_;
  std::uint64_t window_;  // 0 for none
  bool has_bias_;
  bool has_gate_;
  WeightOptions kernel_;
  WeightOptions bias_;
  DropoutOptions dropout_;
  Regularizer activity_;  // of each projection
  Shape output_shape_;
  KerasAxes axes_;
};

template <bool kIsGrouped>
LayerRecipe parse_headed_attention(LayerOptions& options) {
  return HeadedAttention(options, kIsGrouped);
}

using PairScores = std::function<Tensor(const LayerCall&, Tensor query, Tensor key)>;

// Of each query and each key, with the features still last.
Tensor pair_sums(Tensor query, Tensor key) {
  return ops::expand_dims(query, query.rank() - 1) + ops::expand_dims(key, key.rank() - 2);
}

Tensor summed_features(Tensor x) {
  return ops::squeeze(ops::sum(x, {x.rank() - 1}), {x.rank() - 1});
}

// Of [query, value] or [query, value, key].
LayerRecipe plain_attention(LayerOptions& options, const PairScores& score) {
  return [score, dropout = DropoutOptions(options, "dropout")](const LayerCall& call) {
    const std::vector<Tensor> inputs = call.inputs();
    if (inputs.size() < 2 || inputs.size() > 3 ||
        std::ranges::any_of(inputs, [&](Tensor x) { return x.rank() < 3; })) {
      call.refuse("takes a query, a value and perhaps a key, each with steps. Change its call.");
    }
    const Tensor scores = score(call, inputs[0], inputs.back());
    const Axes last{scores.rank() - 1};
    std::optional<Tensor> mask;
    if (const auto& of_values = call.values[1].mask) mask = with_axis_before(call, *of_values, 1);
    if (call.flag("use_causal_mask")) {
      const Tensor past =
          steps_past(call.graph(), scores.shape()[last[0] - 1], scores.shape().back());
      narrow_mask(mask, ops::less_equal(0, past));
    }
    if (call.values[1].mask && scores.rank() > 3) {
      call.refuse("takes a mask only with samples of steps and features. Reshape them.");
    }
    Tensor shares = mask ? masked_softmax(call, scores, *mask, last) : ops::softmax(scores, last);
    shares = dropout.apply(call, shares, shares.shape());
    Tensor mixed = ops::matmul(shares, inputs[1]);
    if (const auto counts = mask_by_step(call, call.values[0]))
      mixed = ops::where(*counts, mixed, 0);
    std::vector<Value> results{{mixed, call.values[0].mask}};
    if (call.flag("return_attention_scores")) results.push_back({shares});
    return Results(results);
  };
}

LayerRecipe parse_attention(LayerOptions& options) {
  const bool has_scale = options.boolean("use_scale", false);
  const auto mode = options.find("score_mode");
  const bool adds = mode && mode->is_text("concat");
  if (mode && !adds && !mode->is_text("dot")) mode->refuse(R"("dot" or "concat")");
  return plain_attention(options, [=](const LayerCall& call, Tensor query, Tensor key) {
    const WeightOptions one{{Initializer::Distribution::kConstant, 1}};
    const Term scale = has_scale ? Term(call.weight("vars/0", {}, one)) : 1;
    if (!adds) return ops::matmul(query * scale, last_two_swapped(key));
    return call.weight(has_scale ? "vars/1" : "vars/0", {}, one) *
           summed_features(ops::tanh(scale * pair_sums(query, key)));
  });
}

LayerRecipe parse_additive_attention(LayerOptions& options) {
  const bool has_scale = options.boolean("use_scale", true);
  return plain_attention(options, [=](const LayerCall& call, Tensor query, Tensor key) {
    const Term scale =
        has_scale ? Term(call.weight("vars/0", {query.shape().back()}, {glorot_uniform()})) : 1;
    return summed_features(scale * ops::tanh(pair_sums(query, key)));
  });
}

}  // namespace

LayerFamily attention_layers() {
  constexpr std::string_view kOfHeads =
      "query value key query_mask value_mask key_mask attention_mask return_attention_scores "
      "use_causal_mask";
  constexpr std::string_view kOfLists = "inputs mask return_attention_scores use_causal_mask";
  static constexpr auto kClasses = std::to_array<LayerClass>({
      {"MultiHeadAttention", "multi_head_attention", parse_headed_attention<false>,
       kConvertsIntegers | kUnmasksInputs | kSavesOnlyGivenTraining, kOfHeads},
      {"GroupedQueryAttention", "grouped_query_attention", parse_headed_attention<true>,
       kConvertsIntegers | kSavesOnlyGivenTraining, kOfHeads},
      {"GroupQueryAttention", "grouped_query_attention", parse_headed_attention<true>,
       kConvertsIntegers | kSavesOnlyGivenTraining, kOfHeads},  // as Keras before 3.16 saves it
      {"Attention", "attention", parse_attention, kTakesList | kReadsMask, kOfLists},
      {"AdditiveAttention", "additive_attention", parse_additive_attention, kTakesList | kReadsMask,
       kOfLists},
  });
  return kClasses;
}

}  // namespace stoker::trainer
