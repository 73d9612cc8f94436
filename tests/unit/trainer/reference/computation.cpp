#include "tests/unit/trainer/reference/computation.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "trainer/device/program.hpp"
#include "trainer/ops/gradients.hpp"
#include "trainer/ops/map.hpp"
#include "trainer/ops/reduce.hpp"

namespace stoker::trainer {
namespace {

constexpr std::ptrdiff_t kGuardBytes = 256;
constexpr std::byte kNanByte{0xff};

// In the first bytes. A narrow float must hold it exactly.
std::uint64_t encoded(double value, Element element) {
  if (is_integer(element)) return static_cast<std::int64_t>(value);
  const std::uint32_t bits = bits_of(static_cast<float>(value));
  if (element == Element::kFloat32) return bits;
  if (element == Element::kBfloat16) return bits >> 16;
  if (element == Element::kFloat64) return std::bit_cast<std::uint64_t>(value);
  return value == 0 ? 0 : (bits >> 16 & 0x8000) | (((bits & 0x7fffffff) >> 13) - (112 << 10));
}

DeviceArray between_guards(Backend& backend, std::span<const std::byte> bytes, std::size_t size) {
  std::vector<std::byte> all(size + 2 * kGuardBytes, kNanByte);
  std::ranges::copy(bytes, all.begin() + kGuardBytes);
  DeviceArray array = backend.allocate(all.size());
  backend.write(all, array.get());
  return array;
}

std::vector<std::byte> read_between_guards(Backend& backend, const DeviceArray& array,
                                           std::size_t size) {
  std::vector<std::byte> all(size + 2 * kGuardBytes);
  backend.read(array.get(), all);
  if (std::count(all.begin(), all.begin() + kGuardBytes, kNanByte) != kGuardBytes ||
      std::count(all.end() - kGuardBytes, all.end(), kNanByte) != kGuardBytes) {
    throw Error("a step wrote outside an array");
  }
  return {all.begin() + kGuardBytes, all.end() - kGuardBytes};
}

void require_alignment(const Plan& plan) {
  for (const Step& step : plan.steps) {
    if (holds_alternative<MapKernel>(step.work) || holds_alternative<MatrixProduct>(step.work)) {
      continue;
    }
    for (const Array& array : step.arrays) {
      const Buffer& buffer = plan.buffers[array.buffer];
      if (((buffer.slot ? buffer.slot->offset : buffer.offset) + array.offset) % 16 != 0) {
        throw Error("a library is given an array that is not aligned");
      }
    }
  }
}

}  // namespace

std::string first_difference(const Doubles& actual, const Doubles& expected, Tolerance tolerance) {
  if (actual.size() != expected.size()) {
    return fmt::format("there are {} values, not {}", actual.size(), expected.size());
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double due = static_cast<float>(expected[i]);
    if (actual[i] == expected[i] || actual[i] == due) continue;
    if (std::isnan(actual[i]) && std::isnan(due)) continue;
    if (!std::isfinite(due) || !(std::abs(actual[i] - expected[i]) <=
                                 tolerance.share * (tolerance.floor + std::abs(due)))) {
      return fmt::format("the value {} is {}, not {}", i, actual[i], expected[i]);
    }
  }
  return "";
}

Doubles Computation::random_values(std::size_t count, double least, double most) {
  Doubles values(count);
  for (double& value : values) {
    value = static_cast<float>(std::lerp(least, most, static_cast<double>(random_()) * 0x1p-32));
  }
  return values;
}

Doubles Computation::multiples(std::size_t count, std::size_t most, double unit) {
  Doubles values(count);
  for (double& value : values) {
    value = (static_cast<double>(below(2 * most + 1)) - static_cast<double>(most)) * unit;
  }
  return values;
}

std::size_t Computation::add_bytes(Element element, std::span<const std::byte> bytes) {
  arrays_.push_back({element, {bytes.begin(), bytes.end()}});
  return arrays_.size() - 1;
}

std::size_t Computation::add_array(const Doubles& values, Element element) {
  const std::size_t size = bytes_of(element);
  std::vector<std::byte> bytes(values.size() * size);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::uint64_t bits = encoded(values[i], element);
    std::memcpy(&bytes[i * size], &bits, size);
  }
  return add_bytes(element, bytes);
}

std::size_t Computation::output(Tensor tensor, std::size_t skipped) {
  const std::size_t size = bytes_of(tensor.element());
  graph.store(tensor, {arrays_.size(), skipped * size});
  return add_bytes(tensor.element(), std::vector((skipped + tensor.size()) * size, kNanByte));
}

Tensor Computation::input(const Shape& shape, Doubles values, Element element,
                          std::size_t skipped) {
  require(values.size() == element_count(shape), "an input has a value for each place");
  values.insert(values.begin(), skipped, 0);
  return graph.leaf({add_array(values, element), skipped * bytes_of(element)}, element, shape);
}

Tensor Computation::random_input(const Shape& shape, double least, double most) {
  return input(shape, random_values(element_count(shape), least, most));
}

Tensor Computation::loss_of(Tensor y) {
  return ops::total(ops::as_float32(y) * input(y.shape(), multiples(y.size(), 8, 0.125)));
}

Tensor Computation::output_gradients(Tensor y, std::span<const Tensor> leaves) {
  const Tensor loss = loss_of(y);
  for (const Tensor& gradient : ops::gradients(loss, leaves)) output(gradient);
  return loss;
}

Doubles Computation::HostArray::values() const {
  Doubles result(bytes.size() / bytes_of(element));
  for (std::ptrdiff_t i = 0; i < std::ssize(result); ++i) {
    result[i] = read_number<double>(element, bytes.data(), i);
  }
  return result;
}

std::vector<Doubles> Computation::values() const {
  std::vector<Doubles> all;
  all.reserve(arrays_.size());
  for (const HostArray& array : arrays_) all.push_back(array.values());
  return all;
}

std::vector<Doubles> Computation::run_on(Backend& backend) const {
  Program program(backend, graph);
  require_alignment(program.plan());
  std::vector<DeviceArray> owned;
  std::vector<void*> addresses;
  for (const HostArray& array : arrays_) {
    owned.push_back(between_guards(backend, array.bytes, array.bytes.size()));
    addresses.push_back(owned.back().get() + kGuardBytes);
  }
  const DeviceArray arena = between_guards(backend, {}, program.arena_bytes());
  program.run(addresses, arena.get() + kGuardBytes);
  read_between_guards(backend, arena, program.arena_bytes());
  std::vector<Doubles> all;
  for (const auto& [element, bytes] : arrays_) {
    const HostArray after{element, read_between_guards(backend, owned[all.size()], bytes.size())};
    all.push_back(after.values());
  }
  return all;
}

std::string Computation::difference_on(Backend& backend, Tolerance tolerance) const {
  const std::vector<Doubles> actual = run_on(backend);
  const std::vector<Doubles> expected = evaluate_plainly(graph, values());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const std::string difference = first_difference(actual[i], expected[i], tolerance);
    if (!difference.empty()) return fmt::format("in the array {}, {}", i, difference);
  }
  return "";
}

std::string Computation::gradient_difference_on(Backend& backend, Tensor y,
                                                std::span<const Tensor> leaves,
                                                Tolerance tolerance) {
  constexpr double kNudge = 1e-6;
  const Tensor loss = output_gradients(y, leaves);
  const std::vector<Doubles> after = run_on(backend);
  std::vector<Doubles> given = values();
  for (std::size_t number = 0; number < leaves.size(); ++number) {
    const Slot slot = leaves[number].node().as<Leaf>()->slot;
    const Doubles& actual = after[after.size() - leaves.size() + number];
    Doubles slopes = actual;
    std::ranges::replace_if(slopes, [](double x) { return !std::isfinite(x); }, 0);
    for (std::size_t i = 0; i < slopes.size(); i += slopes.size() / 80 * 2 + 1) {
      const auto loss_after = [&](double change) {
        double& value = given[slot.array][slot.offset / sizeof(float) + i];
        const double was = std::exchange(value, value + change);
        const double result = evaluate_plainly(loss, given).front();
        value = was;
        return result;
      };
      slopes[i] = (loss_after(kNudge) - loss_after(-kNudge)) / (2 * kNudge);
    }
    const std::string difference = first_difference(actual, slopes, tolerance);
    if (!difference.empty()) return fmt::format("in the gradient {}, {}", number, difference);
  }
  return "";
}

}  // namespace stoker::trainer
