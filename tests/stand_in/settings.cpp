#include "tests/stand_in/settings.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <string>

namespace stand_in {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

Mode parse_mode(const std::string& name) {
  if (name == "eager") return Mode::kEager;
  if (name == "bare") return Mode::kBare;
  insist(name.empty() || name == "late", "STAND_IN_MODE is late, eager or bare");
  return Mode::kLate;
}

}  // namespace

Mode mode() {
  static const Mode chosen = parse_mode(variable("STAND_IN_MODE"));
  return chosen;
}

int gpu_count() {
  const std::string count = variable("STAND_IN_GPUS");
  return count.empty() ? 1 : std::stoi(count);
}

bool has_fault(std::string_view kind, std::string_view call) {
  static const std::string fault = variable("STAND_IN_FAULT");
  return !fault.empty() && fault == fmt::format("{}:{}", kind, call);
}

void apply_fault(std::string_view call, std::span<float> result) {
  constexpr std::size_t kLargeResult = 10'000;
  insist(!has_fault("crash", call), "no crash is asked for");
  while (has_fault("hang", call)) pause();
  if (has_fault("wrong", call) ||
      (has_fault("wrong_if_large", call) && result.size() >= kLargeResult)) {
    for (float& value : result.subspan(result.size() / 2)) value *= 1.1F;
  }
  if (has_fault("wrong_inside", call) && result.size() >= kLargeResult)
    result[result.size() / 2] += 1;
}

void log_call(std::string_view kind) {
  static std::ofstream log(variable("STAND_IN_LOG"), std::ios::app);
  if (log) log << kind << '\n' << std::flush;
}

void insist(bool holds, std::string_view rule) {
  if (holds) return;
  fmt::print(stderr, "the stand-in insists that {}\n", rule);
  std::abort();
}

bool is_planted(std::string_view name) {
  static const std::string planted = variable("STAND_IN_PLANTED");
  return planted == name;
}

}  // namespace stand_in
