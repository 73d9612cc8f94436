#include <fmt/format.h>

#include <algorithm>

#include "trainer/check/rounding_bound.hpp"
#include "trainer/check/trials.hpp"
#include "trainer/device/program.hpp"

namespace stoker::trainer {
namespace {

constexpr std::int64_t kMostComparedPlaces = 1 << 20;
constexpr double kKernelTolerance = 1e-4;  // of an array's largest value
constexpr double kNearlyZero = 1e-30;      // a processor may take what is less for 0

// Of a large one such as the optimizer's, the part that is compared.
MapKernel first_part_of(MapKernel kernel) {
  std::int64_t inner = 1;
  for (const std::int64_t extent : std::span(kernel.extents).subspan(1)) inner *= extent;
  std::int64_t& outer = kernel.extents.front();
  if (!kernel.is_folded.front())
    outer = std::min(outer, std::max<std::int64_t>(kMostComparedPlaces / inner, 2));
  return kernel;
}

// Room on the host for all that a kernel reaches of an array.
class HostCopy {
 public:
  HostCopy(const MapKernel& kernel, std::size_t number) {
    const MapKernel::Operand& operand = kernel.operands[number];
    std::size_t after = 1;
    for (std::size_t axis = 0; axis < kernel.extents.size(); ++axis) {
      (operand.strides[axis] < 0 ? before_ : after) +=
          (kernel.extents[axis] - 1) * std::abs(operand.strides[axis]);
    }
    bytes_.resize((before_ + after) * bytes_of(operand.element));
    before_ *= bytes_of(operand.element);
  }

  void fetch(Backend& device, const void* array) {
    device.read(static_cast<const std::byte*>(array) - before_, bytes_);
  }
  void* array() { return bytes_.data() + before_; }

 private:
  std::vector<std::byte> bytes_;
  std::size_t before_ = 0;  // its first value
};

// `arrays` are the reference's.
Flaw compare_output(const MapKernel& kernel, const MapKernel::Output& output,
                    std::span<void* const> arrays, const void* on_device) {
  const MapKernel::Operand& operand = kernel.operands[output.operand];
  KernelPlace place(kernel.extents.size());
  const auto at_place = [&](const void* array) {
    return read_number<double>(operand.element, array, offset_at(place, operand));
  };
  const auto is_written_along = [&](std::size_t axis) {
    return output.fold == Fold::kNone || !kernel.is_folded[axis];
  };
  double largest = 0;
  do {
    const double due = at_place(arrays[output.operand]);
    if (std::isfinite(due) && !is_integer(operand.element))
      largest = std::max(largest, std::abs(due));
  } while (advance_place(place, kernel, is_written_along));
  do {
    const double due = at_place(arrays[output.operand]);
    const double found = at_place(on_device);
    const double last_digit = operand.element == Element::kBfloat16 ? 0x1p-7 * std::abs(due) : 0;
    const double allowed = kKernelTolerance * largest + last_digit + kNearlyZero;
    if (!std::isfinite(due) || std::abs(found - due) <= allowed) continue;
    const Bounded bound = bound_output(kernel, output, arrays, place);
    if (std::isinf(bound.radius) || std::abs(found - due) <= allowed + 2 * bound.radius) continue;
    return fmt::format("it gives {:.4g} where the CPU gives {:.4g}", found, due);
  } while (advance_place(place, kernel, is_written_along));
  return std::nullopt;
}

}  // namespace

Flaw try_kernel(Backend& device, Backend& reference, const Step& step,
                std::span<void* const> arrays, const std::function<void()>& run) {
  Step part = step;
  const MapKernel& kernel =
      part.work.emplace<MapKernel>(first_part_of(std::get<MapKernel>(step.work)));
  std::vector<HostCopy> copies;
  std::vector<void*> on_host;
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    on_host.push_back(copies.emplace_back(kernel, i).array());
    if (i < step.inputs) copies.back().fetch(device, arrays[i]);
  }
  run();
  const std::unique_ptr<Task> task = prepare_task(reference, part);
  task->run(on_host, reference.allocate(task->workspace_bytes()).get());
  for (const MapKernel::Output& output : kernel.outputs) {
    HostCopy found(kernel, output.operand);
    found.fetch(device, arrays[output.operand]);
    if (Flaw flaw = compare_output(kernel, output, on_host, found.array())) return flaw;
  }
  return std::nullopt;
}

}  // namespace stoker::trainer
