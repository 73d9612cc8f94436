#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace stoker {

inline constexpr std::size_t kCacheLineBytes = 64;

// A value that several processes access.
template <typename Value>
using Shared = std::atomic<Value>;
static_assert(Shared<std::uint64_t>::is_always_lock_free);

// Adds to a counter that one process alone writes, without the cost of a locked instruction.
inline void add_as_sole_writer(Shared<std::uint64_t>& counter, std::uint64_t amount) {
  counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
}

// Text for messages. A reader that races with the writer gets a mixture, but stays within bounds.
template <std::size_t kBytes>
class SharedText {
 public:
  void set(std::string_view text) {
    if (text.size() >= kBytes) {
      // The middle goes: a message starts with its subject and ends with the way out.
      constexpr std::size_t kKept = kBytes / 2 - 2;
      set(std::string(text.substr(0, kKept))
              .append("...")
              .append(text.substr(text.size() - kKept)));
      return;
    }
    characters_[text.copy(characters_.data(), kBytes)] = '\0';
  }

  std::string get() const {
    const std::string all(characters_.data(), kBytes);
    return all.substr(0, all.find('\0'));
  }

 private:
  std::array<char, kBytes> characters_{};
};

}  // namespace stoker
