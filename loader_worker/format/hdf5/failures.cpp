#include "loader_worker/format/hdf5/failures.hpp"

#include <fmt/format.h>
#include <hdf5.h>

#include <utility>

#include "common/error.hpp"
#include "loader_worker/format/hdf5/driver.hpp"
#include "loader_worker/format/hdf5/lent_filters.hpp"

namespace stoker {
namespace {

std::string latest_cause;
std::string first_cause;  // within the innermost Hdf5Calls

herr_t note_failure(hid_t /*stack*/, void* /*context*/) {
  latest_cause = take_filter_failure();
  const auto visit = [](unsigned, const H5E_error2_t* error, void*) {
    if (latest_cause.empty() && error->desc != nullptr) latest_cause = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, visit, nullptr);
  if (latest_cause.empty()) latest_cause = "no reason given";
  if (first_cause.empty()) first_cause = latest_cause;
  return 0;
}

}  // namespace

void note_hdf5_failures() {
  H5Eset_auto2(H5E_DEFAULT, note_failure, nullptr);
}

int noted(int result) {
  if (result < 0) note_failure(H5E_DEFAULT, nullptr);
  return result;
}

std::string hdf5_failure() {
  return latest_cause;
}

std::string advice_on(std::string_view cause) {
  if (cause.find("truncated") != std::string_view::npos) return "Copy it again.";
  if (cause.find("already open for write") != std::string_view::npos) {
    return "If its writer has died, run \"h5clear -s\" on it.";
  }
  if (cause.find("version") != std::string_view::npos) {
    return "It is damaged, or from a newer libhdf5 than this build's " H5_PACKAGE_VERSION
           "; if so, write it with libver=\"earliest\".";
  }
  return "It is probably damaged; restore it.";
}

Hdf5Calls::Hdf5Calls() : earlier_(std::exchange(first_cause, {})) {}

Hdf5Calls::~Hdf5Calls() {
  first_cause = std::move(earlier_);
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): it goes by this one's life
void Hdf5Calls::check(std::string_view subject, std::string_view trouble) const {
  rethrow_driver_failure();
  if (first_cause.empty()) return;
  throw DataError(
      fmt::format("{} {} ({}). {}", subject, trouble, first_cause, advice_on(first_cause)));
}

}  // namespace stoker
