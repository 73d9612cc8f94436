#include "loader_worker/store/method.hpp"

#include <fmt/format.h>

#include <cstdlib>

#include "common/error.hpp"
#include "common/os/cgroup.hpp"

namespace stoker {
namespace {

std::string_view io_setting() {
  const char* setting = std::getenv("STOKER_IO");
  return setting == nullptr ? "" : setting;
}

}  // namespace

std::optional<Method> forced_method() {
  const std::string_view name = io_setting();
  if (name.empty() || name == "auto" || name == "distant") return std::nullopt;
  if (name == "mapped") return Method::kMapped;
  if (name == "buffered") return Method::kBuffered;
  if (name == "direct") return Method::kDirect;
  if (name == "pread") return Method::kPread;
  throw SpecError(fmt::format(
      "STOKER_IO is \"{}\". Set it to auto, mapped, buffered, direct, pread or distant.", name));
}

bool are_all_files_forced_distant() {
  return io_setting() == "distant";
}

bool exceeds_page_cache(const Plan& plan) {
  return plan.disk_bytes + plan.memory_bytes > memory_limit_bytes();
}

}  // namespace stoker
