#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "trainer/check/library_setup.hpp"
#include "trainer/check/seeded_data.hpp"
#include "trainer/check/trials.hpp"
#include "trainer/device/program.hpp"
#include "trainer/graph/memory_plan.hpp"
#include "trainer/graph/stores.hpp"

namespace stoker::trainer {
namespace {

// Shares of an array's largest value. TF32 and Winograd's convolutions lose digits that plain sums
// keep, and bfloat16 has 8 bits in all.
constexpr float kLibraryTolerance = 0.01F;
constexpr float kBfloat16Tolerance = 0.03F;
constexpr float kLeastLargest = 0.1F;  // a few sums may all cancel by chance
constexpr std::size_t kDistinctValues = 1 << 14;

// A divisor of the step's samples, so that a sum over them has each equally often.
std::size_t distinct_samples(const Step& step) {
  const std::size_t samples = samples_in(step);
  std::size_t sample_values = 1;
  for (const TrialArray& array : set_up_trial(step, 1, 1).arrays) {
    if (array.sample_axis) sample_values = std::max(sample_values, element_count(array.shape));
  }
  std::size_t few = std::min(samples, std::max<std::size_t>(kDistinctValues / sample_values, 3));
  while (samples % few != 0) --few;
  return few;
}

// One setup's arrays and calls on one back end. Kernels make the copies and compare them there.
class TrialRun {
 public:
  TrialRun(Backend& backend, const Step& step, std::size_t samples, std::size_t distinct)
      : backend_(backend),
        setup_(set_up_trial(step, samples, distinct)),
        copies_(samples / distinct) {
    for (const TrialArray& array : setup_.arrays) {
      memory_.push_back(spoilt(array.offset + reach(array) * bytes_of(array.element)));
      if (array.draw) fill(memory_.size() - 1);
    }
    for (const TrialCall& call : setup_.calls) make(call);
  }

  const std::vector<TrialArray>& arrays() const { return setup_.arrays; }

  // For each value of the distinct samples, the greatest or the least among its copies. For a sum,
  // one copy's part in it.
  std::vector<float> extremes(std::size_t number, bool are_least) {
    const TrialArray& array = setup_.arrays[number];
    MapKernel kernel = over_copies(array);
    if (are_least) kernel.instructions.push_back({Function::kNegate, {0}});
    const bool folds = std::ranges::count(kernel.is_folded, true) > 0;
    kernel.outputs = {{are_least, 1, folds ? Fold::kMaximum : Fold::kNone}};
    std::vector<float> values(distinct_values(array));
    const DeviceArray results = backend_.allocate(values.size() * sizeof(float));
    run(kernel, {address(number), results.get()});
    backend_.read(results.get(), as_writable_bytes(std::span(values)));
    const auto parts = static_cast<float>(array.sample_axis ? 1 : copies_);
    for (float& value : values) value /= are_least ? -parts : parts;
    return values;
  }

 private:
  static std::size_t reach(const TrialArray& array) {
    return reach_of({0, 0, array.strides}, array.shape);
  }
  std::size_t distinct_values(const TrialArray& array) const {
    return element_count(array.shape) / (array.sample_axis ? copies_ : 1);
  }
  void* address(std::size_t number) const {
    return memory_[number].get() + setup_.arrays[number].offset;
  }

  // It loads the array. Its second operand is the distinct values as dense floats, and the axis of
  // the copies is marked as folded.
  MapKernel over_copies(const TrialArray& array) const {
    Shape few = array.shape;
    if (array.sample_axis) few[*array.sample_axis] /= copies_;
    const Strides dense = dense_strides(few);
    MapKernel kernel{{}, {}, {{array.element}, {Element::kFloat32}}, {{Function::kLoad}}};
    const auto add_axis = [&](std::size_t extent, std::int64_t stride, std::int64_t dense_stride) {
      kernel.extents.push_back(static_cast<std::int64_t>(extent));
      kernel.is_folded.push_back(dense_stride == 0);
      kernel.operands[0].strides.push_back(stride);
      kernel.operands[1].strides.push_back(dense_stride);
    };
    for (std::size_t axis = 0; axis < few.size(); ++axis) {
      if (axis == array.sample_axis && copies_ > 1)
        add_axis(copies_, array.strides[axis] * static_cast<std::int64_t>(few[axis]), 0);
      if (few[axis] > 1) add_axis(few[axis], array.strides[axis], dense[axis]);
    }
    if (kernel.extents.empty()) add_axis(1, 1, 1);
    return kernel;
  }

  void fill(std::size_t number) {
    const TrialArray& array = setup_.arrays[number];
    MapKernel kernel = over_copies(array);
    std::swap(kernel.operands[0], kernel.operands[1]);
    kernel.is_folded.assign(kernel.extents.size(), false);
    kernel.instructions[0].as_integer = is_integer(array.element);
    kernel.outputs = {{0, 1}};
    run(kernel, {copy_to(backend_, array.draw(distinct_values(array))).get(), address(number)});
  }

  // Full of NaN, as either type, which shows what is read before it is written.
  DeviceArray spoilt(std::size_t bytes) {
    const std::size_t words = aligned_bytes(bytes + 1) / sizeof(float);
    DeviceArray array = backend_.allocate(words * sizeof(float));
    MapKernel kernel = clearing_kernel(Element::kFloat32, words);
    kernel.instructions[0].constant = float_of(~0U);
    run(kernel, {array.get()});
    return array;
  }

  void run(const MapKernel& kernel, const std::vector<void*>& addresses) {
    Step step{kernel, {}, addresses.size() - 1};
    for (const auto& operand : kernel.operands) step.arrays.push_back({0, 0, operand.element});
    const std::unique_ptr<Task> task = prepare_task(backend_, step);
    const std::size_t bytes = task->workspace_bytes();
    task->run(addresses, bytes > 0 ? backend_.allocate(bytes).get() : nullptr);
  }

  void make(const TrialCall& call) {
    Step step{call.work, {}, call.inputs};
    for (const std::size_t number : call.arrays) {
      const TrialArray& array = setup_.arrays[number];
      step.arrays.push_back({number, array.offset, array.element, reach(array)});
    }
    const std::unique_ptr<Task> task = prepare_task(backend_, step);
    if (const auto bytes = task->memo_bytes()) memory_[call.arrays.back()] = spoilt(*bytes);
    std::vector<void*> addresses(call.arrays.size());
    std::ranges::transform(call.arrays, addresses.begin(),
                           [&](std::size_t number) { return address(number); });
    task->run(addresses, spoilt(task->workspace_bytes()).get());
  }

  Backend& backend_;
  TrialSetup setup_;
  std::size_t copies_;
  std::vector<DeviceArray> memory_;
};

Flaw compare_results(const TrialArray& array, const std::vector<float>& due,
                     const std::vector<float>& found) {
  float largest = kLeastLargest;
  for (const float value : due) largest = std::max(largest, std::abs(value));
  const float allowed =
      largest * (array.element == Element::kBfloat16 ? kBfloat16Tolerance : kLibraryTolerance);
  const auto [one, other] = std::ranges::mismatch(
      due, found, [&](float a, float b) { return std::abs(a - b) <= allowed; });
  if (one == due.end()) return std::nullopt;
  return fmt::format("{} has {:.4g} where the CPU has {:.4g}", array.name, *other, *one);
}

}  // namespace

Flaw try_library_step(Backend& device, Backend& reference, const Step& step) {
  const std::size_t samples = samples_in(step);
  const std::size_t few = distinct_samples(step);
  TrialRun on_device(device, step, samples, few);
  TrialRun on_host(reference, step, few, few);
  for (std::size_t number = 0; number < on_host.arrays().size(); ++number) {
    const TrialArray& array = on_host.arrays()[number];
    if (array.name.empty()) continue;
    const std::vector<float> due = on_host.extremes(number, false);
    for (const bool are_least : {false, true}) {
      if (are_least && (few == samples || !array.sample_axis)) break;
      if (Flaw flaw = compare_results(array, due, on_device.extremes(number, are_least)))
        return flaw;
    }
  }
  return std::nullopt;
}

}  // namespace stoker::trainer
