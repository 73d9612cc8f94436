#include "trainer/graph/graph.hpp"

#include <fmt/format.h>

#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker::trainer {
namespace {

// So that no sum of their bytes overflows.
constexpr std::uint64_t kMostValues = std::uint64_t{1} << 39;
constexpr std::size_t kMostNodes = 2'000'000;

}  // namespace

Tensor Graph::add(Operation operation, const std::vector<Tensor>& inputs, Element element,
                  Shape shape) {
  const std::uint64_t values = element_count(shape);
  if (values == 0) {
    throw SpecError(fmt::format("{} leaves no values. Change it, or its input.", scope().name));
  }
  if (values > kMostValues) {
    throw SpecError(fmt::format(
        R"({} needs an array of more than {} values. Shrink the model, or lower "batch_size".)",
        scope().name, format_count(kMostValues)));
  }
  if (nodes_.size() >= kMostNodes) {
    throw SpecError(fmt::format("{} takes the step past {} operations. Shrink the model.",
                                scope().name, format_count(kMostNodes)));
  }
  std::vector<TensorId> ids;
  ids.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    require(input.graph == this, "an operation's inputs are of its own graph");
    ids.push_back(input.id);
  }
  nodes_.push_back({std::move(operation), std::move(ids), element, std::move(shape), scope_});
  return {this, static_cast<TensorId>(nodes_.size() - 1)};
}

void Graph::enter(Scope scope) {
  scope_ = static_cast<std::uint32_t>(scopes_.size());
  scopes_.push_back(std::move(scope));
}

}  // namespace stoker::trainer
