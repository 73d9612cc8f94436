#pragma once

#include <string>

#include "loader_worker/format/hdf5/handle.hpp"

namespace stoker {

// The object that is being copied. It turns libhdf5's failures into errors that name it.
class Subject {
 public:
  Subject(const std::string& file, const std::string& path);

  // Such as: data.h5: "images/x"
  const std::string& text() const { return text_; }

  // Of a call's result, which is negative for a failure.
  void check(std::int64_t result) const;
  Handle own(hid_t result) const;

 private:
  std::string text_;
};

}  // namespace stoker
