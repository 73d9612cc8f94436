#include "trainer/check/step_identity.hpp"

#include <fmt/format.h>

#include <array>

namespace stoker::trainer {
namespace {

template <typename... Numbers>
void add_to(StepKey& key, Numbers... numbers) {
  key.insert(key.end(), {static_cast<std::int64_t>(numbers)...});
}

// Each binding names all of its members, so one that is added can't be forgotten here.
void describe_in(StepKey& key, const Window& window) {
  for (const auto& [input, output, size, stride, dilation, pad_before] : window.axes)
    add_to(key, input, output, size, stride, dilation, pad_before);
}

void describe_in(StepKey& key, const MapKernel& kernel) {
  const auto& [extents, is_folded, operands, instructions, outputs] = kernel;
  add_to(key, extents.size(), instructions.size(), outputs.size());
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    add_to(key, extents[axis], is_folded[axis]);
    for (const MapKernel::Operand& operand : operands) add_to(key, operand.strides[axis]);
  }
  for (const auto& [function, from, as_integer, constant] : instructions)
    add_to(key, function, from[0], from[1], from[2], as_integer, bits_of(constant));
  for (const auto& [instruction, operand, fold] : outputs) add_to(key, instruction, operand, fold);
}

void describe_in(StepKey& key, const MatrixProduct& product) {
  const auto& [rows, columns, depth, a, b, batch, accumulate] = product;
  add_to(key, rows, columns, depth, batch, accumulate);
  for (const auto& [is_transposed, leading, batch_stride] : {a, b})
    add_to(key, is_transposed, leading, batch_stride);
}

void describe_in(StepKey& key, const Convolution& convolution) {
  const auto& [samples, window, channels, filters, groups, pass, has_bias, rectify] = convolution;
  add_to(key, samples, channels, filters, groups, pass, has_bias, rectify);
  describe_in(key, window);
}

void describe_in(StepKey& key, const Pooling& pooling) {
  const auto& [samples, window, channels, kind, is_gradient] = pooling;
  add_to(key, samples, channels, kind, is_gradient);
  describe_in(key, window);
}

void describe_in(StepKey& key, const Gather& gather) {
  const auto& [count, rows, width, is_gradient] = gather;
  add_to(key, count, rows, width, is_gradient);
}

void describe_in(StepKey& key, const Recurrence& recurrence) {
  const auto& [samples, steps, width, units, cell, activation, is_gradient, wants_input,
               wants_weights] = recurrence;
  add_to(key, samples, steps, width, units, cell, activation, is_gradient, wants_input,
         wants_weights);
}

}  // namespace

std::string name_of(const Step& step) {
  constexpr std::array kKinds{"a kernel",    "the matrix product", "the convolution",
                              "the pooling", "the look-up",        "the recurrence"};
  static_assert(kKinds.size() == std::variant_size_v<Work>);
  return fmt::format("{} of {}", kKinds[step.work.index()], step.scope);
}

StepKey key_of(const Step& step) {
  constexpr std::size_t kWidestAccessBytes = 16;
  StepKey key;
  add_to(key, step.work.index(), step.arrays.size());
  for (const Array& array : step.arrays)
    add_to(key, array.element, array.offset % kWidestAccessBytes);
  std::visit([&](const auto& work) { describe_in(key, work); }, step.work);
  return key;
}

}  // namespace stoker::trainer
