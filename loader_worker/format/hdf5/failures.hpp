// libhdf5 reports a failure by a result that may look like "none" or "absent". So every failure is
// noted as it happens, and thrown at the end of the calls that belong together.
#pragma once

#include <string>
#include <string_view>

namespace stoker {

// Once, before any other call.
void note_hdf5_failures();

// For a call that iterates, which may fail without reporting that. Returns its result.
int noted(int result);

// The innermost cause of the latest failure, in libhdf5's words.
std::string hdf5_failure();

// Such as "Copy it again."
std::string advice_on(std::string_view cause);

// Failures during its life are its own: they are thrown by `check`, or else forgiven.
class Hdf5Calls {
 public:
  Hdf5Calls();
  Hdf5Calls(const Hdf5Calls&) = delete;
  Hdf5Calls& operator=(const Hdf5Calls&) = delete;
  ~Hdf5Calls();

  // Throws a DataError that reads "<subject> <trouble> (<cause>). <advice>", or the driver's own.
  void check(std::string_view subject, std::string_view trouble = "can't be read") const;

 private:
  std::string earlier_;
};

}  // namespace stoker
