// Numbers that count time from some date: CF's "days since 2000-01-01", and NumPy's datetime64.
#pragma once

#include <optional>
#include <string>

namespace stoker {

struct TimeScale {
  long double unit_seconds = 1;
  long double origin_seconds = 0;  // since 1970, in its own calendar
  std::string units;               // in one spelling for all that mean the same

  // Equal for the same moment, to a millisecond.
  std::string name_of(long double count) const;
};

// One name for each of CF's calendars.
std::string calendar_named(std::string name);

std::optional<TimeScale> parse_cf_time(const std::string& units, const std::string& calendar);
// Such as "datetime64[ns]".
std::optional<TimeScale> parse_numpy_time(const std::string& unit);

}  // namespace stoker
