#include "trainer/device/widened_task.hpp"

#include "trainer/graph/memory_plan.hpp"
#include "trainer/graph/stores.hpp"

namespace stoker::trainer {
namespace {

class WidenedTask final : public Task {
 public:
  WidenedTask(Backend& backend, const Step& step, std::unique_ptr<Task> wide)
      : wide_(std::move(wide)), bytes_(aligned_bytes(wide_->workspace_bytes())) {
    for (std::size_t i = 0; i < step.arrays.size(); ++i) {
      const Array& array = step.arrays[i];
      if (array.element != Element::kBfloat16) continue;
      const bool is_input = i < step.inputs;
      const auto [from, to] = is_input ? std::pair(array.element, Element::kFloat32)
                                       : std::pair(Element::kFloat32, array.element);
      const Step copy{copying_kernel(from, to, array.values),
                      {{0, 0, from, array.values}, {1, 0, to, array.values}},
                      1};
      (is_input ? inputs_ : outputs_).push_back({i, bytes_, backend.prepare(copy)});
      bytes_ += aligned_bytes(array.values * sizeof(float));
    }
  }

  std::size_t workspace_bytes() const override { return bytes_; }
  std::optional<std::size_t> memo_bytes() const override { return wide_->memo_bytes(); }

  void run(std::span<void* const> arrays, std::byte* workspace) override {
    std::vector<void*> wide(arrays.begin(), arrays.end());
    for (const Copy& copy : outputs_) wide[copy.array] = workspace + copy.offset;
    for (const Copy& copy : inputs_) {
      wide[copy.array] = workspace + copy.offset;
      copy.task->run(std::array{arrays[copy.array], wide[copy.array]}, nullptr);
    }
    wide_->run(wide, workspace);
    for (const Copy& copy : outputs_)
      copy.task->run(std::array{wide[copy.array], arrays[copy.array]}, nullptr);
  }

 private:
  struct Copy {
    std::size_t array;
    std::size_t offset;  // in the workspace
    std::unique_ptr<Task> task;
  };

  std::unique_ptr<Task> wide_;
  std::size_t bytes_;
  std::vector<Copy> inputs_;
  std::vector<Copy> outputs_;
};

}  // namespace

std::unique_ptr<Task> widen_task(Backend& backend, const Step& step, std::unique_ptr<Task> wide) {
  return std::make_unique<WidenedTask>(backend, step, std::move(wide));
}

}  // namespace stoker::trainer
