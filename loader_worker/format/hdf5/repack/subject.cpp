#include "loader_worker/format/hdf5/repack/subject.hpp"

#include <fmt/format.h>

#include "loader_worker/format/hdf5/driver.hpp"
#include "loader_worker/format/hdf5/repack/output_driver.hpp"

namespace stoker {

Subject::Subject(const std::string& file, const std::string& path)
    : text_(fmt::format(R"({}: "{}")", file, path)) {}

void Subject::check(std::int64_t result) const {
  const std::string cause = result < 0 ? hdf5_failure() : "";
  rethrow_driver_failure();
  rethrow_output_failure();
  if (result >= 0) return;
  throw DataError(
      fmt::format("{} can't be copied ({}). If the file is damaged, restore it.", text_, cause));
}

Handle Subject::own(hid_t result) const {
  Handle handle(result);
  check(result);
  return handle;
}

}  // namespace stoker
