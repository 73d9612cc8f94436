#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <span>

namespace stoker {

// What O_DIRECT asks of addresses, offsets and sizes, on any disk.
inline constexpr std::uint64_t kDirectAlignment = 4096;

// Private scratch memory that only grows, and is never initialised.
class AlignedBuffer {
 public:
  explicit AlignedBuffer(std::size_t alignment) : bytes_(nullptr, Free{alignment}) {}
  AlignedBuffer() : AlignedBuffer(kDirectAlignment) {}

  // Earlier contents may be lost.
  std::span<std::byte> reserve(std::size_t size) {
    if (size > capacity_) {
      bytes_.reset();
      capacity_ = 0;
      bytes_.reset(static_cast<std::byte*>(operator new(
          size, std::align_val_t{bytes_.get_deleter().alignment})));
      capacity_ = size;
    }
    return {bytes_.get(), size};
  }

 private:
  struct Free {
    void operator()(std::byte* bytes) const { operator delete(bytes, std::align_val_t{alignment}); }
    std::size_t alignment;
  };

  std::unique_ptr<std::byte, Free> bytes_;
  std::size_t capacity_ = 0;
};

}  // namespace stoker
