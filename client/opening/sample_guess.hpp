// What one sample of a data set most likely is, to judge by shapes.
#pragma once

#include <span>

#include "client/opening/array_sets.hpp"

namespace stoker {

struct SampleGuess {
  enum class Kind : std::uint8_t {
    kRow,      // an index of the first axis
    kLastRow,  // of the last
    kStep,     // of the second, in one of the runs along the first
    kStretch,  // of a flat array, between two offsets
    kBox,      // of a volume, which is the last three axes or the first three
    kWhole,    // an array
  };

  Kind kind = Kind::kRow;
  const ArraySet* offsets = nullptr;
};

// `bulk` holds most of the bytes, and `others` are the rest of its files.
SampleGuess guess_sample(const ArraySet& bulk, std::span<const ArraySet* const> others);

// Whether each array of `other` goes with one of `bulk`, and has along `count` axes from
// `other_axis` the lengths that it has from `axis`.
bool axes_agree(const ArraySet& bulk, std::size_t axis, const ArraySet& other,
                std::size_t other_axis, std::size_t count = 1);

// Whether `other` has a row for each array of `bulk` in its file, or an array for each.
bool has_one_for_each(const ArraySet& bulk, const ArraySet& other);

// The first of a volume's three axes: a few channels may come before them.
std::size_t first_volume_axis(const ArraySet& volumes);

}  // namespace stoker
