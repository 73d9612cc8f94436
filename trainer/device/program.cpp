#include "trainer/device/program.hpp"

#include <utility>

#include "trainer/device/composed_recurrence.hpp"
#include "trainer/graph/lowering.hpp"
#include "trainer/graph/memory_plan.hpp"

namespace stoker::trainer {

std::unique_ptr<Task> prepare_task(Backend& backend, const Step& step) {
  if (auto own = backend.prepare(step)) return own;
  return compose_recurrence(backend, std::get<Recurrence>(step.work));
}

Program::Program(Backend& backend, const Graph& graph) : plan_(lower(graph)) {
  for (Step& step : plan_.steps) {
    const Task& task = *tasks_.emplace_back(prepare_task(backend, step));
    if (const auto bytes = task.memo_bytes())
      plan_.buffers[step.arrays.back().buffer].bytes = *bytes;
    if (task.workspace_bytes() == 0) continue;
    step.workspace = plan_.buffers.size();
    plan_.buffers.push_back({Element::kUInt8, task.workspace_bytes()});
  }
  arena_bytes_ = plan_memory(plan_);
  upload_tables(backend);
}

void Program::upload_tables(Backend& backend) {
  std::size_t bytes = 0;
  for (Buffer& buffer : plan_.buffers) {
    if (buffer.table) buffer.offset = std::exchange(bytes, bytes + aligned_bytes(buffer.bytes));
  }
  if (bytes == 0) return;
  tables_ = backend.allocate(bytes);
  for (const Buffer& buffer : plan_.buffers) {
    if (buffer.table)
      backend.write(as_bytes(std::span(*buffer.table)), tables_.get() + buffer.offset);
  }
}

void Program::run(std::span<void* const> arrays, std::byte* arena) {
  for (std::size_t number = 0; number < tasks_.size(); ++number) run_step(number, arrays, arena);
}

void Program::run_step(std::size_t number, std::span<void* const> arrays, std::byte* arena) {
  const Step& step = plan_.steps[number];
  addresses_.clear();
  for (const Array& array : step.arrays) {
    addresses_.push_back(address_of(array.buffer, arrays, arena) + array.offset);
  }
  tasks_[number]->run(addresses_,
                      step.workspace ? address_of(*step.workspace, arrays, arena) : nullptr);
}

std::byte* Program::address_of(const Buffer& of, std::span<void* const> arrays,
                               std::byte* arena) const {
  if (of.slot) return static_cast<std::byte*>(arrays[of.slot->array]) + of.slot->offset;
  return (of.table ? tables_.get() : arena) + of.offset;
}

}  // namespace stoker::trainer
