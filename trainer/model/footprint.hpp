#pragma once

#include <cstdint>

#include "trainer/model/graph.hpp"
#include "trainer/model/optimizer_settings.hpp"

namespace stoker::trainer {

struct Footprint {
  std::uint64_t device_bytes;  // the arrays of a step
  std::uint64_t saving_bytes;  // on the host, while a checkpoint and a model are written
};

Footprint footprint_of(const Graph& graph, const OptimizerSettings& optimizer,
                       std::size_t most_samples);

}  // namespace stoker::trainer
