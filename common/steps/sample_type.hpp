#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "common/plan/selection.hpp"
#include "common/spec/sample_spec.hpp"

namespace stoker {

// What the steps so far make of one field's sample.
struct SampleType {
  const FieldSpec& field;
  const std::optional<Window>& window;
  Shape row;  // as it is held

  Shape shape;
  DType dtype = DType::kFloat32;
  // Counted from the last, which a window's axis doesn't change. None with one channel for all.
  std::optional<std::size_t> channel_axis;
  Selection selection;
  bool is_complex = false;
  bool is_changed = false;  // by more than a change of type

  Channels channels() const;
  [[noreturn]] void refuse(const std::string& cause) const;
  void refuse_if_complex() const;
};

}  // namespace stoker
