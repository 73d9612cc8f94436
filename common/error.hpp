#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace stoker {

enum class ErrorKind : std::uint32_t { kOther, kSpec, kData, kStalled };

// A failure that the user can act on. The message is one line: the thing, the cause, the way out.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, ErrorKind kind = ErrorKind::kOther)
      : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

// A wrong request.
class SpecError : public Error {
 public:
  explicit SpecError(const std::string& message) : Error(message, ErrorKind::kSpec) {}
};

// A file that can't be read as asked.
class DataError : public Error {
 public:
  explicit DataError(const std::string& message) : Error(message, ErrorKind::kData) {}
};

// No progress for `give_up_after` seconds.
class StalledError : public Error {
 public:
  explicit StalledError(const std::string& message) : Error(message, ErrorKind::kStalled) {}
};

// Throws the class that belongs to `kind`, for errors that come from another process.
[[noreturn]] void throw_error(ErrorKind kind, const std::string& message);

// Throws an Error that reads "<action>: <errno's text>".
[[noreturn]] void throw_errno(std::string_view action);

// Ends the process if an invariant is broken. Not for operating errors.
void require(bool holds, const char* invariant);

// Runs a program's body. Prints what it throws as "<program>: <message>", and returns the exit
// status: the body's own, 2 for a SpecError, 1 for any other failure.
int run_program(std::string_view program, const std::function<int()>& body) noexcept;

}  // namespace stoker
