#include "trainer/graph/stores.hpp"

#include <algorithm>
#include <map>

namespace stoker::trainer {

void bind_stores(Plan& plan, std::span<const StoredBuffer> stores) {
  std::map<Slot, std::size_t> last_read;
  std::map<std::size_t, std::pair<std::size_t, std::size_t>> first_write;  // a step and its array
  std::vector<bool> needs_alignment(plan.buffers.size());
  for (std::size_t number = 0; number < plan.steps.size(); ++number) {
    const Step& step = plan.steps[number];
    const bool takes_any_address =
        holds_alternative<MapKernel>(step.work) || holds_alternative<MatrixProduct>(step.work);
    for (std::size_t i = 0; i < step.arrays.size(); ++i) {
      const std::size_t buffer = step.arrays[i].buffer;
      if (!takes_any_address) needs_alignment[buffer] = true;
      if (i >= step.inputs) first_write.emplace(buffer, std::pair(number, i));
      if (const auto& slot = plan.buffers[buffer].slot) last_read[*slot] = number;
    }
  }
  const auto is_safe = [&](const StoredBuffer& store) {
    if (needs_alignment[store.buffer] && store.slot.offset % kArrayAlignmentBytes != 0)
      return false;
    const auto [number, output] = first_write.at(store.buffer);
    const auto read = last_read.find(store.slot);
    if (read == last_read.end() || read->second != number) {
      return read == last_read.end() || read->second < number;
    }
    const Step& step = plan.steps[number];
    return std::ranges::all_of(std::span(step.arrays).first(step.inputs), [&,
                                                                           to = output](auto in) {
      return plan.buffers[in.buffer].slot != store.slot || may_overwrite(plan, step, to, in.buffer);
    });
  };
  for (const StoredBuffer& store : stores) {
    if (is_safe(store)) {
      plan.buffers[store.buffer].slot = store.slot;
      continue;
    }
    const Element element = plan.buffers[store.buffer].element;
    const std::size_t values = plan.buffers[store.buffer].bytes / bytes_of(element);
    plan.buffers.push_back({element, values * bytes_of(element), store.slot});
    plan.steps.push_back(
        {copying_kernel(element, element, values),
         {{store.buffer, 0, element, values}, {plan.buffers.size() - 1, 0, element, values}},
         1,
         plan.steps[first_write.at(store.buffer).first].scope});
  }
}

bool may_overwrite(const Plan& plan, const Step& step, std::size_t output, std::size_t input) {
  const auto* kernel = std::get_if<MapKernel>(&step.work);
  if (kernel == nullptr) return false;
  const Array& to = step.arrays[output];
  std::size_t bytes = bytes_of(to.element);
  for (const std::int64_t extent : kernel->extents) bytes *= extent;
  if (kernel->outputs[output - step.inputs].fold != Fold::kNone ||
      plan.buffers[to.buffer].bytes != bytes || plan.buffers[input].bytes != bytes) {
    return false;
  }
  for (std::size_t i = 0; i < step.inputs; ++i) {
    const Array& from = step.arrays[i];
    if (from.buffer == input &&
        (from.offset != to.offset || bytes_of(from.element) != bytes_of(to.element) ||
         kernel->operands[i].strides != kernel->operands[output].strides)) {
      return false;
    }
  }
  return true;
}

MapKernel clearing_kernel(Element element, std::size_t values) {
  return {{static_cast<std::int64_t>(values)},
          {false},
          {{element, {1}}},
          {{Function::kConstant}},
          {{0, 0}}};
}

MapKernel copying_kernel(Element from, Element to, std::size_t values) {
  return {{static_cast<std::int64_t>(values)},
          {false},
          {{from, {1}}, {to, {1}}},
          {{Function::kLoad, {0}, is_integer(to)}},
          {{0, 1}}};
}

}  // namespace stoker::trainer
