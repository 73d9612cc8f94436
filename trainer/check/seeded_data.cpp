#include "trainer/check/seeded_data.hpp"

#include <algorithm>
#include <bit>

namespace stoker::trainer {
namespace {

constexpr double kLargestSeededInteger = 100;  // which every type holds

// Its first bytes are the value, which is not negative, and below 2^16.
std::uint64_t stored_as(Element element, float value) {
  static_assert(std::endian::native == std::endian::little);
  switch (element) {
    case Element::kFloat16: return value < 0x1p-14F ? 0 : bits_of(value * 0x1p-112F) >> 13;
    case Element::kBfloat16: return to_bfloat16(value);
    case Element::kFloat32: return bits_of(value);
    case Element::kFloat64: return std::bit_cast<std::uint64_t>(double{value});
    default: return static_cast<std::uint64_t>(value);
  }
}

}  // namespace

std::vector<float> noise(std::uint32_t key, std::size_t count, float least, float most) {
  std::vector<float> values(count);
  const std::uint32_t start = scramble(key + 1);
  const float step = (most - least) * 0x1p-24F;
  for (std::size_t i = 0; i < count; ++i) {
    values[i] =
        least + step * static_cast<float>(scramble(start + static_cast<std::uint32_t>(i)) >> 8);
  }
  return values;
}

std::vector<float> seeded_weights(const Parameters& parameters) {
  std::vector<float> weights = parameters.initial_weights(1);
  const std::vector<float> nudges = noise(0, 1021, -0.1F, 0.1F);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (weights[i] == 0 || weights[i] == 1) weights[i] += nudges[i % nudges.size()];
  }
  return weights;
}

// Floats lie between 0 and 1, which suits every loss, unless they must be whole.
std::vector<DeviceArray> seeded_batch(Backend& backend, const StepForm& form,
                                      std::span<const ValueCheck> checks) {
  std::vector<DeviceArray> arrays;
  for (const auto& [element, shape] : form.arrays) {
    bool is_whole = is_integer(element);
    double most = element == Element::kBool ? 1 : kLargestSeededInteger;
    for (const ValueCheck& check : checks) {
      if (check.array != arrays.size()) continue;
      is_whole |= check.range.whole;
      most = std::min(most, check.range.most);
    }
    const std::vector<float> shares =
        noise(arrays.size(), form.samples * element_count(shape), 0, 1);
    const std::size_t width = bytes_of(element);
    std::vector<std::byte> bytes(shares.size() * width);
    for (std::size_t i = 0; i < shares.size(); ++i) {
      const std::uint64_t bits = stored_as(
          element, is_whole ? static_cast<float>(std::floor(shares[i] * (most + 1))) : shares[i]);
      std::memcpy(&bytes[i * width], &bits, width);
    }
    arrays.push_back(copy_to(backend, bytes));
  }
  return arrays;
}

}  // namespace stoker::trainer
