#pragma once

#include <hdf5.h>

#include <string>
#include <utility>

namespace stoker {

// Owns an HDF5 id of any kind. A failed call's negative id makes an empty one.
class Handle {
 public:
  Handle() = default;
  explicit Handle(hid_t id) : id_(id) {}
  Handle(Handle&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  Handle& operator=(Handle other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Handle() {
    if (id_ >= 0) H5Idec_ref(id_);
  }

  explicit operator bool() const { return id_ >= 0; }
  hid_t get() const { return id_; }

 private:
  hid_t id_ = H5I_INVALID_HID;
};

// Calls one of libhdf5's functions that fill a buffer with a name and return its length.
template <typename Getter>
std::string name_from(Getter getter) {
  const auto length = getter(nullptr, 0);
  if (length <= 0) return "";
  std::string name(length, '\0');
  getter(name.data(), name.size() + 1);
  return name;
}

}  // namespace stoker
