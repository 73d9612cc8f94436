// What `stoker top` shows, apart from the terminal.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cli/daemons.hpp"

namespace stoker {

enum class Tone : std::uint8_t { kPlain, kHeading, kFaint, kGood, kWarning, kBad };

struct Span {
  std::string text;
  Tone tone = Tone::kPlain;
};
using ViewLine = std::vector<Span>;

// Names are cut, and sentences wrapped, to fit `columns`.
std::vector<ViewLine> top_view(const Overview& overview, std::size_t columns);

}  // namespace stoker
