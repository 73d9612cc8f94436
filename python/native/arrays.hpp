// Memory on its way between Python and C++.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <memory>
#include <span>
#include <vector>
#include "common/shm/parcel.hpp"

namespace stoker {

using Bytes = nanobind::ndarray<nanobind::numpy, std::uint8_t, nanobind::ndim<1>>;

// Every view of the array, whoever makes it, holds `keep_alive` through it.
inline Bytes array_over(void* bytes, std::size_t size, std::shared_ptr<void> keep_alive) {
  const nanobind::capsule owner(
      new std::shared_ptr<void>(std::move(keep_alive)),
      [](void* held) noexcept { delete static_cast<std::shared_ptr<void>*>(held); });
  return Bytes(bytes, {size}, owner);
}

// The memory of objects that have a contiguous buffer. Make and drop it with the GIL.
class HeldBuffers {
 public:
  explicit HeldBuffers(const nanobind::iterable& objects) {
    for (const nanobind::handle object : objects) {
      const auto& view = views_.emplace_back(new Py_buffer{});
      if (PyObject_GetBuffer(object.ptr(), view.get(), PyBUF_ANY_CONTIGUOUS) != 0)
        throw nanobind::python_error();
      parts.emplace_back(static_cast<std::byte*>(view->buf), view->len);
    }
  }

  ParcelParts parts;

 private:
  struct Release {
    void operator()(Py_buffer* view) const {
      PyBuffer_Release(view);
      delete view;
    }
  };
  std::vector<std::unique_ptr<Py_buffer, Release>> views_;
};

}  // namespace stoker
