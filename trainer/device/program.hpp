#pragma once

#include <memory>
#include <span>
#include <vector>

#include "trainer/device/backend.hpp"

namespace stoker::trainer {

// The back end's own, or one composed of its calls.
std::unique_ptr<Task> prepare_task(Backend& backend, const Step& step);

// A graph compiled for one back end, which outlives it.
class Program {
 public:
  Program(Backend& backend, const Graph& graph);

  const Plan& plan() const { return plan_; }
  std::size_t arena_bytes() const { return arena_bytes_; }

  // `arrays` are those that the graph's slots name. Nothing in `arena` lasts from run to run, so
  // programs may share one.
  void run(std::span<void* const> arrays, std::byte* arena);
  void run_step(std::size_t number, std::span<void* const> arrays, std::byte* arena);
  std::byte* address_of(std::size_t buffer, std::span<void* const> arrays, std::byte* arena) const {
    return address_of(plan_.buffers[buffer], arrays, arena);
  }
  std::byte* address_of(const Buffer& of, std::span<void* const> arrays, std::byte* arena) const;

 private:
  void upload_tables(Backend& backend);

  Plan plan_;
  std::vector<std::unique_ptr<Task>> tasks_;
  std::size_t arena_bytes_;
  DeviceArray tables_{nullptr, nullptr};
  std::vector<void*> addresses_;  // of the step under way
};

}  // namespace stoker::trainer
