#include "trainer/graph/lowering.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "common/error.hpp"
#include "trainer/graph/kernel_writer.hpp"
#include "trainer/graph/stores.hpp"

namespace stoker::trainer {
namespace {

// Work that moved further up would hold its memory for longer.
constexpr std::ptrdiff_t kFurthestMove = 12;
// Below this a pass costs less than its launch, so unrelated work shares one.
constexpr std::uint64_t kSmallValues = 4096;

// The tensors that working one out touches.
struct Needs {
  std::set<TensorId> inlined;
  std::set<TensorId> read;
};

// A step whose kernel is still being gathered.
struct Gathering {
  Shape shape;
  std::optional<Strides> folding;  // the strides of its reductions' results
  std::vector<Product> products;
  std::set<TensorId> defined;
  Needs needs;
};

class Lowering {
 public:
  explicit Lowering(const Graph& graph)
      : graph_(graph), fusion_(graph), accesses_(graph.nodes().size()) {}

  Plan lower() {
    for (TensorId id = 0; id < accesses_.size(); ++id) {
      if (!fusion_.is_live(id) || fusion_.is_inlined(id)) continue;
      std::visit([&](const auto& operation) { place(id, operation); }, node(id).operation);
    }
    std::vector<StoredBuffer> stored;
    for (const Store& store : graph_.stores()) {
      stored.push_back({buffer_of_its_own(fusion_.source(store.tensor)), store.slot});
    }
    for (auto& [step, gathering] : kernels_) {
      for (Product& product : gathering.products) {
        if (product.defines && !is_read_[product.into->buffer]) product.into.reset();
      }
      plan_.steps[step] = write_kernel(graph_, fusion_, plan_.buffers, gathering.products,
                                       [&](TensorId id) { return accesses_[id]; });
    }
    bind_stores(plan_, stored);
    return std::move(plan_);
  }

 private:
  const Node& node(TensorId id) const { return graph_.nodes()[id]; }
  TensorId input(TensorId id, std::size_t index) const {
    return fusion_.source(node(id).inputs[index]);
  }

  Access new_buffer(TensorId id) {
    const Node& of = node(id);
    plan_.buffers.push_back({of.element, element_count(of.shape) * bytes_of(of.element)});
    written_by_.push_back(-1);
    is_read_.push_back(false);
    return {plan_.buffers.size() - 1, 0, dense_strides(of.shape)};
  }

  void place(TensorId id, const Leaf& leaf) {
    accesses_[id] = new_buffer(id);
    plan_.buffers.back().slot = leaf.slot;
  }

  void place(TensorId id, const Table& table) {
    accesses_[id] = new_buffer(id);
    plan_.buffers.back().table = table.values;
  }

  void place(TensorId id, const Map& /*map*/) {
    accesses_[id] = new_buffer(id);
    gather({id, true, accesses_[id]});
  }

  void place(TensorId id, const Reduce& reduce) {
    accesses_[id] = new_buffer(id);
    gather({input(id, 0), false, accesses_[id], reduce.fold});
  }

  void place(TensorId id, const Reshaping& /*reshape*/) {
    const TensorId from = input(id, 0);
    const auto view = reshaped(accesses_[from], node(from).shape, node(id).shape);
    accesses_[id] = view ? *view : *reshaped(copy_of(from), node(from).shape, node(id).shape);
  }

  void place(TensorId id, const Broadcast& /*broadcast*/) {
    accesses_[id] = accesses_[input(id, 0)];
  }

  void place(TensorId id, const Permute& permute) {
    accesses_[id] = permuted(accesses_[input(id, 0)], permute.order);
  }

  void place(TensorId id, const Slice& slice) {
    accesses_[id] = boxed(accesses_[input(id, 0)], slice.box, node(id).shape);
  }

  void place(TensorId id, const Assemble& assemble) {
    const Access whole = accesses_[id] = new_buffer(id);
    std::uint64_t covered = 0;
    for (const TensorId piece : node(id).inputs) covered += element_count(node(piece).shape);
    std::ptrdiff_t cleared = -1;
    if (covered < element_count(node(id).shape)) {
      cleared = std::ssize(plan_.steps);
      add_step(id, clearing_kernel(node(id).element, element_count(node(id).shape)), {},
               {array_of(whole, id)});
    }
    for (std::size_t i = 0; i < assemble.boxes.size(); ++i) {
      const TensorId piece = input(id, i);
      gather({piece, false, boxed(whole, assemble.boxes[i], node(piece).shape)}, cleared);
    }
  }

  void place(TensorId id, const MatMul& /*product*/) {
    std::vector<Array> arrays;
    std::vector<MatrixProduct::Factor> factors;
    for (const TensorId factor : {input(id, 0), input(id, 1)}) {
      const Shape& shape = node(factor).shape;
      const Access access =
          as_factor(accesses_[factor], shape) ? accesses_[factor] : copy_of(factor);
      factors.push_back(*as_factor(access, shape));
      arrays.push_back(array_of(access, factor));
    }
    const Shape& shape = node(id).shape;
    const std::size_t rows = shape[shape.size() - 2];
    add_step(id,
             MatrixProduct{rows, shape.back(), node(input(id, 0)).shape.back(), factors[0],
                           factors[1], element_count(shape) / rows / shape.back()},
             std::move(arrays), results_of(id));
  }

  // To a back end it is a copy.
  void place(TensorId id, const RankSum& /*sum*/) {
    const TensorId from = input(id, 0);
    const Shape& shape = node(id).shape;
    const Access dense = is_dense(accesses_[from], shape) ? accesses_[from] : copy_of(from);
    add_step(id, copying_kernel(Element::kFloat32, Element::kFloat32, element_count(shape)),
             {array_of(dense, from)}, results_of(id));
    plan_.steps.back().is_summed = true;
  }

  template <typename Kind>
  void place(TensorId id, const Kind& operation) {
    if constexpr (std::is_constructible_v<Work, Kind>) {
      std::vector<Array> arrays;
      for (std::size_t i = 0; i < node(id).inputs.size(); ++i) {
        const TensorId operand = input(id, i);
        const Access& access = accesses_[operand];
        const std::size_t start = plan_.buffers[access.buffer].slot.value_or(Slot{}).offset +
                                  access.offset * bytes_of(node(operand).element);
        const bool fits =
            is_dense(access, node(operand).shape) && start % kArrayAlignmentBytes == 0;
        arrays.push_back(array_of(fits ? access : copy_of(operand), operand));
      }
      add_step(id, operation, std::move(arrays), results_of(id));
    }
  }

  std::vector<Array> results_of(TensorId id) {
    std::vector<Array> arrays;
    do {
      accesses_[id] = new_buffer(id);
      arrays.push_back(array_of(accesses_[id], id));
      ++id;
    } while (id < accesses_.size() && node(id).as<Part>());
    return arrays;
  }

  Array array_of(const Access& access, TensorId id) const {
    const Element element = node(id).element;
    return {access.buffer, access.offset * bytes_of(element), element,
            reach_of(access, node(id).shape)};
  }

  void add_step(TensorId id, Work work, std::vector<Array> arrays,
                const std::vector<Array>& outputs) {
    const std::size_t inputs = arrays.size();
    for (const Array& array : arrays) is_read_[array.buffer] = true;
    for (const Array& array : outputs) written_by_[array.buffer] = std::ssize(plan_.steps);
    arrays.insert(arrays.end(), outputs.begin(), outputs.end());
    plan_.steps.push_back(
        {std::move(work), std::move(arrays), inputs, graph_.scopes()[node(id).scope].name});
  }

  // Dense, and made once.
  Access copy_of(TensorId id) {
    if (const auto known = copies_.find(id); known != copies_.end()) return known->second;
    return copies_[id] = new_copy(id);
  }

  Access new_copy(TensorId id) {
    const Element element = node(id).element;
    require(
        element == Element::kFloat32 || element == Element::kBfloat16 || element == Element::kInt32,
        "a field is cast before anything else");
    const Access copy = new_buffer(id);
    gather({id, false, copy});
    return copy;
  }

  std::size_t buffer_of_its_own(TensorId id) {
    const Access& access = accesses_[id];
    const Buffer& buffer = plan_.buffers[access.buffer];
    const bool is_all_of_it =
        buffer.is_in_arena() && is_dense(access, node(id).shape) &&
        buffer.bytes == element_count(node(id).shape) * bytes_of(buffer.element);
    const std::size_t own =
        is_all_of_it && stored_.insert(access.buffer).second ? access.buffer : new_copy(id).buffer;
    is_read_[own] = true;
    return own;
  }

  void note_needs(TensorId id, bool defines, Needs& needs) const {
    if (!defines && !fusion_.is_inlined(id)) {
      needs.read.insert(id);
    } else if (needs.inlined.insert(id).second) {
      for (std::size_t i = 0; i < node(id).inputs.size(); ++i)
        note_needs(input(id, i), false, needs);
    }
  }

  // Into a kernel after the step `after`.
  void gather(const Product& product, std::ptrdiff_t after = -1) {
    Needs needs;
    note_needs(product.tensor, product.defines, needs);
    const std::ptrdiff_t step = choose_kernel(product, needs, after);
    if (step == std::ssize(plan_.steps)) {
      plan_.steps.emplace_back();
      kernels_[step].shape = node(product.tensor).shape;
    }
    Gathering& kernel = kernels_[step];
    for (const TensorId id : needs.read) {
      if (kernel.defined.contains(id)) continue;
      kernel.needs.read.insert(id);
      is_read_[accesses_[id].buffer] = true;
    }
    kernel.needs.inlined.merge(needs.inlined);
    kernel.products.push_back(product);
    if (product.defines) kernel.defined.insert(product.tensor);
    if (product.fold != Fold::kNone) kernel.folding = product.into->strides;
    std::ptrdiff_t& written = written_by_[product.into->buffer];
    written = std::max(written, step);
  }

  std::ptrdiff_t choose_kernel(const Product& product, const Needs& needs,
                               std::ptrdiff_t after) const {
    const std::ptrdiff_t end = std::ssize(plan_.steps);
    const Shape& shape = node(product.tensor).shape;
    std::ptrdiff_t chosen = end;
    for (std::ptrdiff_t step = end - 1; step > after && step >= end - kFurthestMove; --step) {
      const auto found = kernels_.find(step);
      const Gathering* kernel = found == kernels_.end() ? nullptr : &found->second;
      bool continues_it = false;
      bool shares_a_read = false;
      for (const TensorId id : needs.read) {
        if (kernel != nullptr && kernel->defined.contains(id)) {
          continues_it = true;
        } else if (written_by_[accesses_[id].buffer] >= step) {
          return chosen;
        } else if (kernel != nullptr && !node(id).as<Broadcast>()) {
          shares_a_read |= kernel->needs.read.contains(id);
        }
      }
      if (kernel == nullptr || kernel->shape != shape || !has_room(*kernel, product, needs))
        continue;
      if (continues_it || shares_a_read) return step;
      if (chosen == end && element_count(shape) <= kSmallValues) chosen = step;
    }
    return chosen;
  }

  static bool has_room(const Gathering& kernel, const Product& product, const Needs& needs) {
    if (product.fold != Fold::kNone && kernel.folding && kernel.folding != product.into->strides) {
      return false;
    }
    const auto is_new = [&](TensorId id) {
      return !kernel.defined.contains(id) && !kernel.needs.read.contains(id);
    };
    const std::size_t operands = kernel.needs.read.size() + kernel.products.size() + 1 +
                                 std::ranges::count_if(needs.read, is_new);
    return operands <= MapKernel::kMostOperands &&
           operands + kernel.needs.inlined.size() + needs.inlined.size() <=
               MapKernel::kMostInstructions;
  }

  const Graph& graph_;
  Fusion fusion_;
  Plan plan_;
  std::vector<Access> accesses_;  // by tensor
  std::map<TensorId, Access> copies_;
  std::vector<std::ptrdiff_t> written_by_;  // by buffer, the last step that does
  std::vector<bool> is_read_;               // by buffer
  std::set<std::size_t> stored_;
  std::map<std::ptrdiff_t, Gathering> kernels_;  // by step
};

}  // namespace

Plan lower(const Graph& graph) {
  return Lowering(graph).lower();
}

}  // namespace stoker::trainer
