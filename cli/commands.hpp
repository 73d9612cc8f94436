// Each prints its report, as JSON if asked.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/spec/stream_spec.hpp"

namespace stoker {

// An empty `socket` means $STOKER_SOCKET, else every daemon of this user.
void run_status(const std::string& socket, bool as_json);

void run_top(const std::string& socket);

void run_inspect(const StreamSpec& spec, bool as_json);

struct BenchLimits {
  std::optional<double> seconds;
  std::optional<std::uint64_t> epochs;
};
void run_bench(const StreamSpec& spec, BenchLimits limits, bool as_json);

// A plan_report() in a few lines.
void print_plan(const Json& plan);

}  // namespace stoker
