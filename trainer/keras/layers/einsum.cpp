#include "trainer/keras/layers/einsum.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "trainer/ops/map.hpp"
#include "trainer/ops/matmul.hpp"
#include "trainer/ops/reduce.hpp"

namespace stoker::trainer {
namespace {

constexpr std::size_t kLongestEquation = 256;
constexpr std::size_t kMostElided = 16;

bool has_label(std::string_view labels, char label) {
  return labels.find(label) != std::string_view::npos;
}

// Those of `labels` that are among `others`, or that aren't.
std::string labels_among(std::string labels, std::string_view others, bool wanted = true) {
  std::erase_if(labels, [&](char label) { return has_label(others, label) != wanted; });
  return labels;
}

// Counted from the last, so that they line up as axes do in broadcasting.
std::string elided_labels(std::size_t count) {
  std::string labels;
  for (; count > 0; --count) labels += static_cast<char>(count);
  return labels;
}

struct Labelled {
  Tensor tensor;
  std::string labels;

  Shape extents(std::string_view wanted) const {
    Shape shape;
    for (const char label : wanted) {
      shape.push_back(has_label(labels, label) ? tensor.shape()[labels.find(label)] : 1);
    }
    return shape;
  }

  // With an extent of 1 for a label that it lacks.
  Tensor arranged(const std::string& wanted) const {
    Axes order;
    for (const char label : labels_among(wanted, labels)) order.push_back(labels.find(label));
    return ops::reshape(ops::permute(tensor, order), extents(wanted));
  }

  Labelled summed_to(std::string_view kept) const {
    Axes axes;
    for (const char label : labels_among(labels, kept, false)) axes.push_back(labels.find(label));
    if (axes.empty()) return *this;
    return {ops::squeeze(ops::sum(tensor, axes), axes), labels_among(labels, kept)};
  }
};

Labelled contract(Labelled a, Labelled b, const std::string& kept) {
  a = a.summed_to(kept + b.labels);
  b = b.summed_to(kept + a.labels);
  const std::string common = labels_among(a.labels, b.labels);
  const std::string batch = labels_among(common, kept);
  const std::string depth = labels_among(common, kept, false);
  const std::string rows = labels_among(a.labels, common, false);
  const std::string columns = labels_among(b.labels, common, false);
  const std::string labels = batch + rows + columns;
  if (depth.empty()) return {a.arranged(labels) * b.arranged(labels), labels};

  const auto matrices = [&](const Labelled& x, const std::string& down, const std::string& across) {
    Shape shape = x.extents(batch);
    shape.insert(shape.end(), {element_count(x.extents(down)), element_count(x.extents(across))});
    return ops::reshape(x.arranged(batch + down + across), shape);
  };
  const Tensor product = ops::matmul(matrices(a, rows, depth), matrices(b, depth, columns));
  Shape shape = a.extents(batch + rows);
  std::ranges::copy(b.extents(columns), std::back_inserter(shape));
  return {ops::reshape(product, shape), labels};
}

}  // namespace

Equation parse_equation(const Graph& graph, std::string_view text,
                        std::span<const std::size_t> ranks) {
  const auto require_that = [&](bool holds) {
    if (holds) return;
    ops::refuse(graph,
                fmt::format(R"(has the equation "{}", which does not fit its inputs, or names )"
                            "an axis twice in one term. Change it.",
                            text.substr(0, kLongestEquation)));
  };
  require_that(text.size() <= kLongestEquation);
  std::size_t most_elided = 0;
  const auto labels_of = [&](std::string term, std::optional<std::size_t> rank,
                             std::size_t elided) {
    const std::size_t dots = term.find("...");
    if (dots != std::string::npos) term.erase(dots, 3);
    require_that(std::ranges::all_of(term, [&](unsigned char label) {
      return std::isalpha(label) != 0 && std::ranges::count(term, static_cast<char>(label)) == 1;
    }));
    if (rank) elided = *rank - std::min(*rank, term.size());
    if (dots != std::string::npos) term.insert(dots, elided_labels(std::min(elided, kMostElided)));
    require_that(rank.value_or(term.size()) == term.size());
    if (rank) most_elided = std::max(most_elided, elided);
    return term;
  };

  std::string rest = labels_among(std::string(text), " ", false);
  const std::size_t arrow = rest.find("->");
  const std::string terms = rest.substr(0, arrow);
  Equation equation;
  std::string all;
  for (std::size_t start = 0; start <= terms.size();) {
    const std::size_t end = std::min(terms.find(',', start), terms.size());
    const std::size_t number = equation.inputs.size();
    const auto rank = number < ranks.size() ? std::optional(ranks[number]) : std::nullopt;
    all += equation.inputs.emplace_back(labels_of(terms.substr(start, end - start), rank, 0));
    start = end + 1;
  }
  if (arrow == std::string::npos) {  // each letter that is there once, in order
    rest = labels_among(all, elided_labels(most_elided), false);
    std::erase_if(rest, [&](char label) { return std::ranges::count(all, label) > 1; });
    std::ranges::sort(rest);
    equation.output = elided_labels(most_elided) + rest;
  } else {
    equation.output = labels_of(rest.substr(arrow + 2), std::nullopt, most_elided);
  }
  require_that(equation.inputs.size() >= ranks.size() &&
               labels_among(equation.output, all, false).empty());
  return equation;
}

Tensor einsum(const Equation& equation, std::span<const Tensor> inputs) {
  if (equation.inputs.size() != inputs.size()) {
    ops::refuse(*inputs.front().graph, "needs a term for each input. Change its equation.");
  }
  std::map<char, std::uint64_t> extents;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    for (std::size_t axis = 0; axis < inputs[i].rank(); ++axis) {
      std::uint64_t& extent = extents[equation.inputs[i][axis]];
      extent = std::max(extent, inputs[i].shape()[axis]);
    }
  }
  std::optional<Labelled> result;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Shape shape;
    for (const char label : equation.inputs[i]) shape.push_back(extents[label]);
    const Labelled next{ops::broadcast(inputs[i], shape), equation.inputs[i]};
    std::string kept = equation.output;
    for (const std::string& later : std::span(equation.inputs).subspan(i + 1)) kept += later;
    result = result ? contract(*result, next, kept) : next;
  }
  return result->summed_to(equation.output).arranged(equation.output);
}

}  // namespace stoker::trainer
