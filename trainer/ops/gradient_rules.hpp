// Each operation's gradient stands in its own file, and adds operations to the graph like any other
// code. What nothing comes to read is never computed.
#pragma once

#include <optional>
#include <vector>

#include "trainer/graph/graph.hpp"

namespace stoker::trainer {

struct Pull {
  Tensor output;
  Tensor gradient;           // the output's
  std::vector<bool> wanted;  // by input
};

// The gradients of the inputs. One that is empty or left out is zero.
using Pulls = std::vector<std::optional<Tensor>>;

Pulls pull_back(const Map& map, const Pull& pull);
Pulls pull_back(const Reduce& reduce, const Pull& pull);
Pulls pull_back(const Reshaping& reshape, const Pull& pull);
Pulls pull_back(const Broadcast& broadcast, const Pull& pull);
Pulls pull_back(const Permute& permute, const Pull& pull);
Pulls pull_back(const Slice& slice, const Pull& pull);
Pulls pull_back(const Assemble& assemble, const Pull& pull);
Pulls pull_back(const MatMul& product, const Pull& pull);
Pulls pull_back(const Convolution& convolution, const Pull& pull);
Pulls pull_back(const Pooling& pooling, const Pull& pull);
Pulls pull_back(const Gather& gather, const Pull& pull);
Pulls pull_back(const Recurrence& recurrence, const Pull& pull);
Pulls pull_back(const RankSum& sum, const Pull& pull);
Pulls pull_back(const Softmax& softmax, const Pull& pull);
Pulls pull_back(const Normalization& normalize, const Pull& pull);

}  // namespace stoker::trainer
