#include "client/running/ring.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <new>

#include "client/link/unforked_memory.hpp"

namespace stoker {
namespace {

constexpr std::align_val_t kCopyAlignment{64};

}  // namespace

struct Ring::Loans {
  Loans(Mapping ring, std::uint32_t buffers, std::uint64_t buffer_bytes)
      : mapping(std::move(ring)),
        is_lent(buffers),
        unforked(mapping.bytes(), [this, buffer_bytes] { return lent_bytes(buffer_bytes); }) {}

  UnforkedMemory::Parts lent_bytes(std::uint64_t buffer_bytes) const {
    UnforkedMemory::Parts parts;
    for (std::size_t buffer = 0; buffer < is_lent.size(); ++buffer) {
      if (is_lent[buffer].load(std::memory_order_acquire))
        parts.emplace_back(mapping.bytes().subspan(buffer * buffer_bytes, buffer_bytes));
    }
    return parts;
  }

  Mapping mapping;
  std::vector<std::atomic<bool>> is_lent;
  UnforkedMemory unforked;
};

Ring::Ring(const Plan& plan, Mapping mapping)
    : buffer_bytes_(plan.buffer_bytes),
      most_lent_(plan.buffers - std::max(1U, std::min(plan.prefetch, plan.workers))),
      loans_(std::make_shared<Loans>(std::move(mapping), plan.buffers, plan.buffer_bytes)) {
  for (std::uint32_t buffer = plan.buffers; buffer-- > 0;) free_.push_back(buffer);
}

std::span<std::byte> Ring::memory() const {
  return loans_->mapping.bytes();
}

bool Ring::has_free_buffer() {
  collect_returns();
  return !free_.empty();
}

std::uint32_t Ring::take_buffer() {
  const std::uint32_t buffer = free_.back();  // the likeliest to be in the processor's cache
  free_.pop_back();
  return buffer;
}

void Ring::give_back(std::uint32_t buffer) {
  free_.push_back(buffer);
}

std::shared_ptr<std::byte> Ring::lend(std::uint32_t buffer) {
  std::byte* bytes = memory().data() + buffer * buffer_bytes_;
  collect_returns();
  if (lent_.size() < most_lent_) {
    lent_.push_back(buffer);
    loans_->is_lent[buffer].store(true, std::memory_order_release);
    return {bytes, [loans = loans_, buffer](std::byte*) {
              loans->is_lent[buffer].store(false, std::memory_order_release);
            }};
  }
  std::shared_ptr<std::byte> copy(
      static_cast<std::byte*>(operator new(buffer_bytes_, kCopyAlignment)),
      [](std::byte* held) { operator delete(held, kCopyAlignment); });
  std::memcpy(copy.get(), bytes, buffer_bytes_);
  give_back(buffer);
  return copy;
}

void Ring::collect_returns() {
  std::erase_if(lent_, [&](std::uint32_t buffer) {
    if (loans_->is_lent[buffer].load(std::memory_order_acquire)) return false;
    give_back(buffer);
    return true;
  });
}

}  // namespace stoker
