#include "tests/stand_in/numbers.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "tests/stand_in/memory.hpp"
#include "tests/stand_in/settings.hpp"

namespace stand_in {
namespace {

// To the nearest, and a tie to the even one.
std::uint32_t without_low_bits(float value, unsigned bits) {
  const auto word = std::bit_cast<std::uint32_t>(std::isnan(value) ? NAN : value);
  return (word + (1U << (bits - 1)) - 1 + (word >> bits & 1)) >> bits;
}

}  // namespace

Numbers::Numbers(const void* start, std::size_t count, Format format)
    : start_(const_cast<void*>(start)), count_(count), format_(format) {
  const std::size_t bytes = format == Format::kBfloat16 ? 2 : 4;
  insist(is_on_device(start, count * bytes) && reinterpret_cast<std::uintptr_t>(start) % bytes == 0,
         "an operand lies within one of the device's arrays");
}

float Numbers::operator[](std::size_t i) const {
  if (format_ == Format::kBfloat16)
    return std::bit_cast<float>(std::uint32_t{static_cast<const std::uint16_t*>(start_)[i]} << 16);
  const float value = static_cast<const float*>(start_)[i];
  return format_ == Format::kTf32 ? std::bit_cast<float>(without_low_bits(value, 13) << 13) : value;
}

std::vector<float> Numbers::read() const {
  std::vector<float> values(count_);
  for (std::size_t i = 0; i < count_; ++i) values[i] = (*this)[i];
  return values;
}

void Numbers::write(std::span<const float> values) const {
  if (format_ != Format::kBfloat16) {
    std::ranges::copy(values, static_cast<float*>(start_));
    return;
  }
  std::ranges::transform(values, static_cast<std::uint16_t*>(start_), [](float value) {
    return static_cast<std::uint16_t>(without_low_bits(value, 16));
  });
}

}  // namespace stand_in
