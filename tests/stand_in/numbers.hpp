// The operands of a library call. It computes in float32, on copies.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace stand_in {

enum class Format : std::uint8_t {
  kFloat32,
  kTf32,  // stored as float32, and rounded to a fraction of 10 bits when it is read
  kBfloat16,
};

// They must lie in one allocation.
class Numbers {
 public:
  Numbers(const void* start, std::size_t count, Format format);

  std::size_t size() const { return count_; }
  float operator[](std::size_t i) const;
  std::vector<float> read() const;
  void write(std::span<const float> values) const;

 private:
  void* start_;
  std::size_t count_;
  Format format_;
};

}  // namespace stand_in
