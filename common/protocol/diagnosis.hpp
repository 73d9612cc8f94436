// What a stream's account of its time means, for people.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/protocol/status.hpp"

namespace stoker {

struct Circumstances {
  static Circumstances of(const StreamStatus& stream, double decodes_per_byte);

  std::uint32_t workers = 1;
  std::uint32_t cores = 1;         // that workers may use
  std::uint32_t most_workers = 1;  // that `memory` has room for
  bool are_workers_fixed = false;
  double decodes_per_byte = 1;
};

// What limits the stream, and the change that would help, in two sentences.
std::string verdict_on(const TimeUse& use, const Circumstances& given,
                       std::string_view consumer = "The consumer");

}  // namespace stoker
