#include "common/spec/special_numbers.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

namespace stoker {

std::optional<double> special_number_in(const Json& value) {
  if (!value.is_object()) return std::nullopt;
  for (const double number : {double{NAN}, HUGE_VAL, -HUGE_VAL}) {
    if (value == number_json(number)) return number;
  }
  return std::nullopt;
}

Json number_json(double number) {
  if (std::isfinite(number)) return number;
  return {{"number", std::isnan(number) ? "nan" : number < 0 ? "-inf" : "inf"}};
}

}  // namespace stoker
