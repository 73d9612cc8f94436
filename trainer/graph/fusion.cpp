#include "trainer/graph/fusion.hpp"

#include <algorithm>

namespace stoker::trainer {
namespace {

// Any one result then fits a kernel. A long sum is also taken in parts, which frees its terms.
constexpr std::size_t kMostInlined = 32;
constexpr std::size_t kMostReads = 8;
constexpr std::size_t kMostRepeated = 12;

}  // namespace

Fusion::Fusion(const Graph& graph) : graph_(graph), fates_(graph.nodes().size()) {
  for (TensorId id = 0; id < fates_.size(); ++id) {
    const Node& node = graph.nodes()[id];
    const bool stands_in =
        node.as<StopGradient>() || node.as<Softmax>() || node.as<Normalization>();
    fates_[id].source = stands_in ? source(node.inputs.front()) : id;
  }
  count_uses();
  for (TensorId id = 0; id < fates_.size(); ++id) {
    if (is_live(id) && graph.nodes()[id].as<Map>()) decide(id);
  }
}

void Fusion::count_uses() {
  const auto use = [&](TensorId id, bool from_memory) {
    ++fates_[id].uses;
    fates_[id].is_needed_in_memory |= from_memory;
  };
  for (const Store& store : graph_.stores()) use(source(store.tensor), true);
  for (auto id = static_cast<TensorId>(fates_.size()); id-- > 0;) {
    if (!is_live(id)) continue;
    const Node& node = graph_.nodes()[id];
    const bool is_kernel = node.as<Map>() || node.as<Reduce>() || node.as<Assemble>();
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (i > 0 && node.as<Map>() && node.inputs[i] == node.inputs[i - 1]) continue;
      use(source(node.inputs[i]), !is_kernel);
    }
  }
}

void Fusion::measure(TensorId id) {
  const Node& node = graph_.nodes()[id];
  Fate& fate = fates_[id];
  fate.is_costly = is_costly(node.as<Map>()->function);
  fate.instructions = 1;
  fate.reads.clear();
  for (const TensorId input : node.inputs) {
    const Fate& operand = fates_[source(input)];
    if (!operand.is_inlined) {
      fate.reads.push_back(source(input));
      continue;
    }
    fate.is_costly |= operand.is_costly;
    fate.instructions += operand.instructions;
    fate.reads.insert(fate.reads.end(), operand.reads.begin(), operand.reads.end());
  }
  std::ranges::sort(fate.reads);
  fate.reads.erase(std::ranges::unique(fate.reads).begin(), fate.reads.end());
}

void Fusion::decide(TensorId id) {
  Fate& fate = fates_[id];
  for (measure(id); fate.instructions > kMostInlined || fate.reads.size() > kMostReads;
       measure(id)) {
    const TensorId largest = std::ranges::max(graph_.nodes()[id].inputs, {}, [&](TensorId input) {
      const Fate& operand = fates_[source(input)];
      return operand.is_inlined ? operand.instructions + operand.reads.size() : 0;
    });
    fates_[source(largest)].is_inlined = false;
  }
  const bool is_constant = graph_.nodes()[id].inputs.empty();
  fate.is_inlined = !fate.is_needed_in_memory && (fate.uses == 1 || is_constant || is_repeated(id));
}

// True if working it out for each use moves no more memory than writing it once.
bool Fusion::is_repeated(TensorId id) const {
  const Fate& fate = fates_[id];
  if (fate.is_costly || fate.instructions > kMostRepeated) return false;
  const auto whole = static_cast<std::size_t>(std::ranges::count_if(
      fate.reads, [&](TensorId read) { return !graph_.nodes()[read].as<Broadcast>(); }));
  return fate.uses * whole <= fate.uses + whole && whole <= 2;
}

}  // namespace stoker::trainer
