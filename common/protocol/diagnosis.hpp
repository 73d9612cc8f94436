// What a stream's account of its time means, for programs and for people.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/shm/time_use.hpp"
#include "common/spec/json_fwd.hpp"

namespace stoker {

// The "seconds" of a stream's status.
Json time_use_json(const TimeUse& use);

struct Circumstances {
  std::string_view consumer = "The consumer";
  std::uint32_t workers = 1;
  std::uint32_t cores = 1;         // that workers may use
  std::uint32_t most_workers = 1;  // that `memory` has room for
  bool are_workers_fixed = false;
  double decodes_per_byte = 1;
};

// What limits the stream, and the change that would help, in two sentences.
std::string verdict_on(const TimeUse& use, const Circumstances& given);

}  // namespace stoker
