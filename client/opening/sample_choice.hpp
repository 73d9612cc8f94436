#pragma once

#include "client/opening/opening_pass.hpp"
#include "common/plan/sample_map.hpp"

namespace stoker {

struct SampleChoice {
  RowSet rows;  // after `rows` and `split`
  SampleTable samples;
  std::vector<std::string> warnings;
};

// Has the workers read whichever fields decide the stream's samples. To be left with no sample is
// an error that says why.
SampleChoice choose_samples(const Surveyed& stream);

}  // namespace stoker
