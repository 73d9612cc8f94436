// Einstein's notation, as matrix products of views.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "trainer/graph/graph.hpp"

namespace stoker::trainer {

// A character for each axis. Those that "..." stood for are no letters.
struct Equation {
  std::vector<std::string> inputs;
  std::string output;
};

// For as many inputs as it has `ranks`, or more. Further ones have no "...".
Equation parse_equation(const Graph& graph, std::string_view text,
                        std::span<const std::size_t> ranks);

Tensor einsum(const Equation& equation, std::span<const Tensor> inputs);

}  // namespace stoker::trainer
