#include "common/error.hpp"

#include <fmt/format.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "common/text.hpp"

namespace stoker {

void throw_error(ErrorKind kind, const std::string& message) {
  switch (kind) {
    case ErrorKind::kSpec: throw SpecError(message);
    case ErrorKind::kData: throw DataError(message);
    case ErrorKind::kStalled: throw StalledError(message);
    case ErrorKind::kOther: break;
  }
  throw Error(message);
}

void throw_errno(std::string_view action) {
  throw Error(fmt::format("{}: {}.", action, std::strerror(errno)));
}

void require(bool holds, const char* invariant) {
  if (holds) return;
  std::fprintf(stderr, "stoker: broken invariant: %s\n", invariant);
  std::abort();
}

int run_program(std::string_view program, const std::function<int()>& body) noexcept {
  try {
    return body();
  } catch (const std::exception& error) {
    std::fflush(stdout);
    std::fprintf(stderr, "%.*s: %s\n", static_cast<int>(program.size()), program.data(),
                 printable(error.what()).c_str());
    return dynamic_cast<const SpecError*>(&error) != nullptr ? 2 : 1;
  }
}

}  // namespace stoker
