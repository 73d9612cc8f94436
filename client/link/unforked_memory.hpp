#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

namespace stoker {

// Shared memory in whose place a forked child finds private memory. The child then can't keep the
// segment alive after the consumer has died, and what it inherited doesn't change under it when the
// consumer hands a buffer back.
class UnforkedMemory {
 public:
  using Parts = std::vector<std::span<const std::byte>>;

  // The child gets a copy of the `kept` parts as they are at the fork, and zeros elsewhere. Any
  // thread may call `kept`. The mapping must outlive this.
  explicit UnforkedMemory(std::span<std::byte> mapped, std::function<Parts()> kept = {});
  UnforkedMemory(const UnforkedMemory&) = delete;
  UnforkedMemory& operator=(const UnforkedMemory&) = delete;
  ~UnforkedMemory();

 private:
  struct Roll;
  static Roll& roll();

  void prepare_substitute();
  void leave_substitute(bool is_child);

  std::span<std::byte> mapped_;
  std::function<Parts()> kept_;
  void* substitute_ = nullptr;  // only during a fork
};

}  // namespace stoker
