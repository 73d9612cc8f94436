#include "loader_worker/convention/times.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <string_view>
#include <tuple>

namespace stoker {
namespace {

struct TimeUnit {
  std::string_view name;
  std::string_view symbol;  // NumPy's
  std::string_view short_name;
  long double seconds;
};

constexpr std::array<TimeUnit, 7> kTimeUnits{{{"days", "D", "d", 86400},
                                              {"hours", "h", "hrs", 3600},
                                              {"minutes", "m", "mins", 60},
                                              {"seconds", "s", "secs", 1},
                                              {"milliseconds", "ms", "msecs", 1e-3L},
                                              {"microseconds", "us", "usecs", 1e-6L},
                                              {"nanoseconds", "ns", "nsecs", 1e-9L}}};

std::string in_lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(letter));
  return text;
}

std::int64_t days_since_1970(int year, unsigned month, unsigned day, const std::string& calendar) {
  const auto gregorian = [&](int of_year) {
    const std::chrono::year_month_day date{std::chrono::year(of_year), std::chrono::month(month),
                                           std::chrono::day(day)};
    return std::chrono::sys_days(date).time_since_epoch().count();
  };
  const std::int64_t years = year - 1970;
  if (calendar == "360_day") return 360 * years + 30 * (month - std::int64_t{1}) + day - 1;
  if (calendar == "noleap") return 365 * years + gregorian(1970);
  if (calendar == "all_leap") return 366 * years + gregorian(1972) - 730;
  const bool is_julian =
      calendar == "julian" || (calendar != "proleptic_gregorian" &&
                               std::tuple(year, month, day) < std::tuple(1582, 10U, 15U));
  const int centuries = (month > 2 ? year : year - 1) / 100;
  return gregorian(year) + (is_julian ? centuries - centuries / 4 - 2 : 0);
}

}  // namespace

std::string TimeScale::name_of(long double count) const {
  return fmt::format("{:.3f} s",
                     std::round((origin_seconds + count * unit_seconds) * 1000) / 1000 + 0);
}

std::string calendar_named(std::string name) {
  name = in_lower_case(std::move(name));
  // The proleptic one differs only before 1582.
  if (name.empty() || name.ends_with("gregorian")) return "standard";
  return name == "365_day" ? "noleap" : name == "366_day" ? "all_leap" : name;
}

std::optional<TimeScale> parse_cf_time(const std::string& units, const std::string& calendar) {
  const std::string text = in_lower_case(units);
  const std::string word = text.substr(0, text.find(' '));
  const auto* unit = std::ranges::find_if(kTimeUnits, [&](const TimeUnit& known) {
    return word == known.symbol || word == known.short_name || word + "s" == known.short_name ||
           word == known.name || word + "s" == known.name;
  });
  int year = 0;
  unsigned month = 0;
  unsigned day = 0;
  unsigned hour = 0;
  unsigned minute = 0;
  double second = 0;
  int used = 0;
  // NOLINTBEGIN(bugprone-unchecked-string-to-number-conversion): the widths rule out overflow
  const int found =
      std::sscanf(text.c_str(), "%*s since %4d-%2u-%2u%n%*1[ t]%2u%n:%2u%n:%lf%n", &year, &month,
                  &day, &used, &hour, &used, &minute, &used, &second, &used);
  // NOLINTEND(bugprone-unchecked-string-to-number-conversion)
  // Any zone but UTC's is left as it is spelt.
  const bool is_utc = text.find_first_not_of(" utcz+0:", used) == std::string::npos;
  if (unit == kTimeUnits.end() || found < 3 || month - 1 >= 12 || !is_utc) return std::nullopt;
  const std::string lower = in_lower_case(calendar);
  const std::int64_t days = days_since_1970(
      year, month, day, lower.starts_with("proleptic") ? lower : calendar_named(lower));
  return TimeScale{unit->seconds, 86400.0L * days + 3600.0L * hour + 60.0L * minute + second,
                   fmt::format("{} since {:04}-{:02}-{:02} {:02}:{:02}:{:02}", unit->name, year,
                               month, day, hour, minute, second)};
}

std::optional<TimeScale> parse_numpy_time(const std::string& unit) {
  for (const TimeUnit& known : kTimeUnits) {
    if (unit == fmt::format("datetime64[{}]", known.symbol)) return TimeScale{known.seconds};
  }
  return std::nullopt;
}

}  // namespace stoker
