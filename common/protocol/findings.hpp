// What `stoker doctor` shows. The worker and the trainer have the libraries, so it starts each with
// kFindingsFlag, and they send their part on the first passed descriptor.
#pragma once

#include <string>
#include <string_view>

namespace stoker {

inline constexpr std::string_view kFindingsFlag = "--findings";

struct Finding {
  std::string name;
  std::string found;
  std::string advice;  // empty where nothing is lacking
};

// One at a time, so that a probe that hangs or crashes loses no other.
void send_finding(const Finding& finding);
Finding parse_finding(std::string_view line);

}  // namespace stoker
