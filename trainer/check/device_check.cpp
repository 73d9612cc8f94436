#include "trainer/check/device_check.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/text.hpp"
#include "trainer/check/seeded_data.hpp"
#include "trainer/check/step_identity.hpp"
#include "trainer/cpu/cpu_backend.hpp"
#include "trainer/graph/lowering.hpp"
#include "trainer/model/learner.hpp"
#include "trainer/model/optimizer.hpp"
#include "trainer/model/step_arrays.hpp"

namespace stoker::trainer {
namespace {

// Kernels are tried on a step of about this size, or of two samples.
constexpr std::uint64_t kSmallStepBytes = 4 << 20;
constexpr std::size_t kMostSeededSlotValues = 1 << 20;

class Checker {
 public:
  Checker(Backend& device, const Network& network, const Objective& objective,
          const std::function<void()>& between)
      : device_(device), network_(network), objective_(objective), between_(between) {}

  DeviceCheck check(const std::set<StepForm>& forms) {
    const Instant start = Clock::now();
    const bool is_gpu = !device_.computes_on_host();
    if (is_gpu) {
      weights_ = seeded_weights(network_.parameters);
      trial("the upload of a batch", [&] { return try_uploads(device_); });
      // Before the libraries, whose trials rely on kernels.
      std::set<StepForm> small_forms;
      for (const StepForm& form : forms) small_forms.insert(made_small(form));
      for (const StepForm& form : small_forms) check_kernels(form);
    }
    for (const StepForm& form : forms) check_libraries(form);
    const Capture capture = is_gpu ? check_captures(forms) : Capture::kRefused;
    return {tried_.size() + (is_gpu ? 1 : 0), Clock::now() - start, capture};
  }

 private:
  // A model may be written for one size of batch.
  StepForm made_small(const StepForm& form) const {
    StepForm small = form;
    const std::uint64_t fitting =
        form.samples * kSmallStepBytes / bytes_for_step(network_, objective_, form);
    small.samples = std::min(form.samples, std::max<std::size_t>(fitting, 2));
    try {
      if (small != form) write_step(network_, objective_, small);
      return small;
    } catch (const SpecError&) {
      return form;
    }
  }

  // As a Learner has them, after some steps.
  std::vector<DeviceArray> step_arrays(const StepForm& form, const StepGraphs& step) {
    const std::size_t trainable = network_.parameters.trainable_floats;
    std::vector<DeviceArray> arrays;
    while (arrays.size() < kFirstBatchArray) arrays.emplace_back(nullptr, nullptr);
    arrays[kWeightArray] = copy_to(device_, weights_);
    arrays[kGradientArray] = device_.allocate(trainable * sizeof(float));
    arrays[kMessageArray] =
        copy_to(device_, noise(0, kFirstKeyWord + 2 * step.seeds.size(), 0.01F, 0.02F));
    arrays[kResultArray] = device_.allocate(step.result_floats * sizeof(float));
    for (const std::string& name : objective_.optimizer.slots()) {
      const std::size_t number = array_of_slot(name);
      const std::vector<float> values =
          noise(number, std::min(trainable, kMostSeededSlotValues), 0, 0.01F);
      arrays[number] = device_.allocate(trainable * sizeof(float));
      device_.write(as_bytes(std::span(values)), arrays[number].get());
    }
    std::ranges::move(seeded_batch(device_, form, step.checks), std::back_inserter(arrays));
    return arrays;
  }

  // The device runs the real programs, so that each kernel has operands such as it will meet.
  void check_kernels(const StepForm& form) {
    const StepGraphs step = write_step(network_, objective_, form);
    std::vector<DeviceArray> arrays;
    attempt("the setting up of a step", [&] { arrays = step_arrays(form, step); });
    std::vector<void*> addresses(arrays.size());
    std::ranges::transform(arrays, addresses.begin(), &DeviceArray::get);
    for (const Graph& graph : step.graphs) {
      Program program = compile(graph);
      const DeviceArray arena = device_.allocate(program.arena_bytes());
      for (std::size_t number = 0; number < program.plan().steps.size(); ++number)
        check_kernel(program, number, addresses, arena.get());
    }
  }

  void check_kernel(Program& program, std::size_t number, std::span<void* const> arrays,
                    std::byte* arena) {
    const Step& step = program.plan().steps[number];
    const auto run = [&] { program.run_step(number, arrays, arena); };
    if (!std::holds_alternative<MapKernel>(step.work) || !tried_.insert(key_of(step)).second)
      return attempt(name_of(step), run);
    std::vector<void*> own(step.arrays.size());
    std::ranges::transform(step.arrays, own.begin(), [&](const Array& array) {
      return program.address_of(array.buffer, arrays, arena) + array.offset;
    });
    trial(name_of(step), [&] { return try_kernel(device_, *reference_, step, own, run); });
  }

  Program compile(const Graph& graph) {
    try {
      return {device_, graph};
    } catch (const Error&) {
      for (const Step& step : lower(graph).steps)
        attempt(name_of(step), [&] { prepare_task(device_, step); });
      throw;
    }
  }

  void check_libraries(const StepForm& form) {
    for (const Graph& graph : write_step(network_, objective_, form).graphs) {
      for (const Step& step : lower(graph).steps) {
        const bool is_in_doubt =
            !std::holds_alternative<MapKernel>(step.work) &&
            (!device_.computes_on_host() || step.arrays.front().element == Element::kBfloat16);
        if (!is_in_doubt || !tried_.insert(key_of(step)).second) continue;
        trial(fmt::format("{}, in batches of {},", name_of(step), format_count(form.samples)),
              [&] { return try_library_step(device_, *reference_, step); });
      }
    }
  }

  Capture check_captures(const std::set<StepForm>& forms) {
    Capture capture = Capture::kAgrees;
    for (const StepForm& form : forms) {
      attempt(fmt::format("a whole step, in batches of {},", format_count(form.samples)),
              [&] { capture = try_capture(device_, network_, objective_, form, {weights_}); });
      between_();
      if (capture != Capture::kAgrees) break;
    }
    return capture;
  }

  void attempt(const std::string& name, const std::function<void()>& calls) const {
    try {
      calls();
    } catch (const DeviceFull&) {
      throw;
    } catch (const Error& error) {
      throw UnsoundDevice(fmt::format("{} fails on {}: {}", name, device_.name(), error.what()));
    }
  }

  void trial(const std::string& name, const std::function<Flaw()>& find_flaw) const {
    Flaw flaw;
    attempt(name, [&] { flaw = find_flaw(); });
    if (flaw) {
      throw UnsoundDevice(
          fmt::format("{} is wrong on {}: {}. Update {}.", name, device_.name(), *flaw,
                      device_.computes_on_host() ? "oneDNN" : "NVIDIA's driver, cuDNN and cuBLAS"));
    }
    between_();
  }

  Backend& device_;
  std::unique_ptr<Backend> reference_ = open_reference_backend();
  const Network& network_;
  const Objective& objective_;
  const std::function<void()>& between_;
  std::vector<float> weights_;
  std::set<StepKey> tried_;
};

}  // namespace

DeviceCheck check_device(Backend& device, const Network& network, const Objective& objective,
                         const std::set<StepForm>& forms, const std::function<void()>& between) {
  return Checker(device, network, objective, between).check(forms);
}

}  // namespace stoker::trainer
