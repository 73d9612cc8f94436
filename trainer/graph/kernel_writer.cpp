#include "trainer/graph/kernel_writer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "common/error.hpp"

namespace stoker::trainer {
namespace {

class KernelWriter {
 public:
  KernelWriter(const Graph& graph, const Fusion& fusion, const std::vector<Buffer>& buffers,
               const std::function<Access(TensorId)>& access_of)
      : graph_(graph), fusion_(fusion), buffers_(buffers), access_of_(access_of) {}

  Step write(const std::vector<Product>& products) {
    const Node& first = graph_.nodes()[products.front().tensor];
    std::vector<std::uint8_t> results;
    results.reserve(products.size());
    for (const Product& product : products) {
      results.push_back(product.defines ? define(product) : value_of(product.tensor));
    }
    Step step{.inputs = accesses_.size(), .scope = graph_.scopes()[first.scope].name};
    std::vector<bool> is_folded(first.shape.size());
    for (std::size_t i = 0; i < products.size(); ++i) {
      const Product& product = products[i];
      if (!product.into) continue;
      kernel_.outputs.push_back(
          {results[i], static_cast<std::uint8_t>(accesses_.size()), product.fold});
      accesses_.push_back(*product.into);
      for (std::size_t axis = 0; product.fold != Fold::kNone && axis < is_folded.size(); ++axis) {
        is_folded[axis] = product.into->strides[axis] == 0;
      }
    }
    for (const Access& access : accesses_) {
      const Element element = buffers_[access.buffer].element;
      step.arrays.push_back({access.buffer, access.offset * bytes_of(element), element,
                             reach_of(access, first.shape)});
      kernel_.operands.push_back({element, {}});
    }
    merge_axes(first.shape, is_folded, step.scope);
    require(kernel_.operands.size() <= MapKernel::kMostOperands,
            "a kernel has room for its arrays");
    step.work = std::move(kernel_);
    return step;
  }

 private:
  // What is stored as bfloat16 has the same value here as in the kernels that read it.
  std::uint8_t define(const Product& product) {
    const Node& node = graph_.nodes()[product.tensor];
    std::uint8_t value = compute(node);
    if (product.into && node.element == Element::kBfloat16) {
      value = append({Function::kRoundToBfloat16, {value}});
    }
    return values_[product.tensor] = value;
  }

  std::uint8_t value_of(TensorId id) {
    id = fusion_.source(id);
    if (const auto known = values_.find(id); known != values_.end()) return known->second;
    const Node& node = graph_.nodes()[id];
    return values_[id] =
               fusion_.is_inlined(id) ? compute(node) : read(id, is_integer(node.element));
  }

  std::uint8_t compute(const Node& node) {
    const Map& map = *node.as<Map>();
    // A field is converted as it is read, which keeps the digits of 64 bits.
    if (map.function == Function::kToFloat || map.function == Function::kToInteger) {
      const TensorId input = fusion_.source(node.inputs.front());
      if (!graph_.nodes()[input].as<Map>()) return read(input, is_integer(node.element));
    }
    MapKernel::Instruction instruction{.function = map.function, .constant = map.constant};
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      instruction.arguments[i] = value_of(node.inputs[i]);
    }
    return map.function == Function::kCopy ? instruction.arguments[0] : append(instruction);
  }

  std::uint8_t read(TensorId id, bool as_integer) {
    const Access access = access_of_(id);
    const auto operand = std::ranges::find(accesses_, access) - accesses_.begin();
    if (operand == std::ssize(accesses_)) accesses_.push_back(access);
    return append({Function::kLoad, {static_cast<std::uint8_t>(operand)}, as_integer});
  }

  // Or finds its like.
  std::uint8_t append(const MapKernel::Instruction& instruction) {
    auto& all = kernel_.instructions;
    if (instruction.function == Function::kRoundToBfloat16 &&
        all[instruction.arguments[0]].function == Function::kRoundToBfloat16) {
      return instruction.arguments[0];
    }
    const auto is_alike = [&](const MapKernel::Instruction& other) {
      return other.function == instruction.function && other.as_integer == instruction.as_integer &&
             std::ranges::equal(other.arguments, instruction.arguments) &&
             bits_of(other.constant) == bits_of(instruction.constant);
    };
    const auto place = std::ranges::find_if(all, is_alike) - all.begin();
    if (place == std::ssize(all)) all.push_back(instruction);
    require(all.size() <= MapKernel::kMostInstructions, "a kernel has room for its instructions");
    return static_cast<std::uint8_t>(place);
  }

  void merge_axes(const Shape& shape, const std::vector<bool>& is_folded,
                  const std::string& scope) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const auto extent = static_cast<std::int64_t>(shape[axis]);
      if (extent == 1) continue;
      bool merges = !kernel_.extents.empty();
      for (std::size_t i = 0; merges && i < accesses_.size(); ++i) {
        merges = kernel_.operands[i].strides.back() == accesses_[i].strides[axis] * extent;
      }
      if (!merges) add_axis(is_folded[axis]);
      kernel_.extents.back() *= extent;
      for (std::size_t i = 0; i < accesses_.size(); ++i) {
        kernel_.operands[i].strides.back() = accesses_[i].strides[axis];
      }
    }
    if (kernel_.extents.empty()) add_axis(false);
    if (kernel_.extents.size() > MapKernel::kMostAxes) {
      throw SpecError(
          fmt::format("{} works along more than {} axes at once. Merge some with Reshape.", scope,
                      MapKernel::kMostAxes));
    }
  }

  void add_axis(bool is_folded) {
    kernel_.extents.push_back(1);
    kernel_.is_folded.push_back(is_folded);
    for (MapKernel::Operand& operand : kernel_.operands) operand.strides.push_back(1);
  }

  const Graph& graph_;
  const Fusion& fusion_;
  const std::vector<Buffer>& buffers_;
  const std::function<Access(TensorId)>& access_of_;
  MapKernel kernel_;
  std::vector<Access> accesses_;  // by operand
  std::map<TensorId, std::uint8_t> values_;
};

}  // namespace

Step write_kernel(const Graph& graph, const Fusion& fusion, const std::vector<Buffer>& buffers,
                  const std::vector<Product>& products,
                  const std::function<Access(TensorId)>& access_of) {
  return KernelWriter(graph, fusion, buffers, access_of).write(products);
}

}  // namespace stoker::trainer
