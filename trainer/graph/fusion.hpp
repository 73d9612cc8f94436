// Decides which of a graph's element-wise results are worth a place of their own. The others are
// worked out in the registers of each kernel that needs them.
#pragma once

#include <vector>

#include "trainer/graph/graph.hpp"

namespace stoker::trainer {

class Fusion {
 public:
  explicit Fusion(const Graph& graph);

  // Past the nodes that only stand for a gradient.
  TensorId source(TensorId id) const { return fates_[id].source; }
  bool is_live(TensorId id) const { return fates_[id].uses > 0; }
  bool is_inlined(TensorId id) const { return fates_[id].is_inlined; }

 private:
  struct Fate {
    TensorId source = 0;
    std::uint32_t uses = 0;
    bool is_needed_in_memory = false;
    bool is_inlined = false;
    // Of all that is inlined into it.
    bool is_costly = false;
    std::size_t instructions = 0;
    std::vector<TensorId> reads;
  };

  void count_uses();
  void measure(TensorId id);
  void decide(TensorId id);
  bool is_repeated(TensorId id) const;

  const Graph& graph_;
  std::vector<Fate> fates_;
};

}  // namespace stoker::trainer
