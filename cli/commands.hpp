// Each prints its report, as JSON if asked.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cli/stream_arguments.hpp"
#include "common/spec/stream_spec.hpp"

namespace stoker {

// An empty `socket` means $STOKER_SOCKET, else every daemon of this user.
void run_status(const std::string& socket, bool as_json);

void run_top(const std::string& socket);

// With a `preview`, it also draws some samples into that file.
void run_inspect(const StreamArguments& arguments, const std::optional<std::string>& preview,
                 bool as_json);

struct BenchLimits {
  std::optional<double> seconds;
  std::optional<std::uint64_t> epochs;
};
void run_bench(const StreamArguments& arguments, BenchLimits limits, bool as_json);

// The exit status: 1 if one of the programs is broken, but not for what the machine lacks.
int run_doctor(bool as_json);

// A plan_report() in a few lines.
void print_plan(const Json& plan);

}  // namespace stoker
