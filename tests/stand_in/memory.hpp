// The device's memory, and the host's that is page-locked.
#pragma once

#include <cstddef>
#include <span>

namespace stand_in {

// Full of NaN, between guard pages, and closed to the host. Null if the device is full.
void* allocate_on_device(std::size_t bytes);
void free_on_device(void* start);

// While one lives, the device's memory is open.
class DeviceAccess {
 public:
  DeviceAccess();
  DeviceAccess(const DeviceAccess&) = delete;
  DeviceAccess& operator=(const DeviceAccess&) = delete;
  ~DeviceAccess();
};

// These are true if all of the bytes lie in one allocation, or in one locked range.
bool is_on_device(const void* start, std::size_t bytes);
bool is_page_locked(const void* start, std::size_t bytes);

// False if some of it is locked already.
bool lock_pages(const void* start, std::size_t bytes);
void unlock_pages(const void* start);

// An operand of a library call, which must lie in one allocation.
std::span<float> floats_at(const void* start, std::size_t count);

void fill_with_nan(void* start, std::size_t bytes);

}  // namespace stand_in
