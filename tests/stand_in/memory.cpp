#include "tests/stand_in/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>

#include "tests/stand_in/settings.hpp"

namespace stand_in {
namespace {

constexpr std::size_t kCapacityBytes = std::size_t{2} << 30;
constexpr std::size_t kAlignment = 256;  // all that cudaMalloc promises
constexpr unsigned char kNanByte = 0xFF;

using Address = std::uintptr_t;

// The array ends as near to the last page's end as its alignment allows.
struct Allocation {
  std::size_t bytes;
  std::span<unsigned char> pages;
};

struct Lock {
  std::size_t bytes;
};

std::map<Address, Allocation> allocations;
std::map<Address, Lock> locks;
std::size_t bytes_in_use = 0;
int accesses = 0;

Address address_of(const void* pointer) {
  return reinterpret_cast<Address>(pointer);
}

std::size_t page_bytes() {
  return static_cast<std::size_t>(getpagesize());
}

std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

void protect(std::span<unsigned char> pages, bool is_open) {
  insist(mprotect(pages.data(), pages.size(), is_open ? PROT_READ | PROT_WRITE : PROT_NONE) == 0,
         "its pages can be protected");
}

template <typename Ranges>
bool lies_in(const Ranges& ranges, const void* start, std::size_t bytes) {
  const auto after = ranges.upper_bound(address_of(start));
  if (after == ranges.begin()) return false;
  const auto& [first, range] = *std::prev(after);
  return address_of(start) + bytes <= first + range.bytes;
}

}  // namespace

void* allocate_on_device(std::size_t bytes) {
  if (bytes > kCapacityBytes - bytes_in_use) return nullptr;
  const std::size_t size = round_up(bytes, page_bytes());
  void* mapped =
      mmap(nullptr, size + 2 * page_bytes(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  insist(mapped != MAP_FAILED, "the host has memory for it");
  const std::span pages(static_cast<unsigned char*>(mapped) + page_bytes(), size);
  protect(pages, true);
  fill_with_nan(pages.data(), size);
  protect(pages, false);
  void* start = pages.last(round_up(bytes, kAlignment)).data();
  allocations[address_of(start)] = {bytes, pages};
  bytes_in_use += bytes;
  return start;
}

void free_on_device(void* start) {
  const auto found = allocations.extract(address_of(start));
  insist(!found.empty(), "what is freed was allocated");
  const auto [bytes, pages] = found.mapped();
  protect(pages, true);
  const std::size_t before = found.key() - address_of(pages.data());
  const auto is_untouched = [](unsigned char byte) { return byte == kNanByte; };
  insist(std::ranges::all_of(pages.first(before), is_untouched) &&
             std::ranges::all_of(pages.subspan(before + bytes), is_untouched),
         "nothing writes outside its array");
  munmap(pages.data() - page_bytes(), pages.size() + 2 * page_bytes());
  bytes_in_use -= bytes;
}

DeviceAccess::DeviceAccess() {
  if (accesses++ > 0) return;
  for (const auto& [start, allocation] : allocations) protect(allocation.pages, true);
}

DeviceAccess::~DeviceAccess() {
  if (--accesses > 0) return;
  for (const auto& [start, allocation] : allocations) protect(allocation.pages, false);
}

bool is_on_device(const void* start, std::size_t bytes) {
  return lies_in(allocations, start, bytes);
}

bool is_page_locked(const void* start, std::size_t bytes) {
  return lies_in(locks, start, bytes);
}

bool lock_pages(const void* start, std::size_t bytes) {
  const auto next = locks.lower_bound(address_of(start));
  if (is_page_locked(start, 1) ||
      (next != locks.end() && next->first < address_of(start) + bytes)) {
    return false;
  }
  locks[address_of(start)] = {bytes};
  return true;
}

void unlock_pages(const void* start) {
  insist(locks.erase(address_of(start)) == 1, "what is unlocked was locked");
}

std::span<float> floats_at(const void* start, std::size_t count) {
  insist(is_on_device(start, count * sizeof(float)) && address_of(start) % sizeof(float) == 0,
         "an operand lies within one of the device's arrays");
  return {static_cast<float*>(const_cast<void*>(start)), count};
}

void fill_with_nan(void* start, std::size_t bytes) {
  std::memset(start, kNanByte, bytes);
}

}  // namespace stand_in
