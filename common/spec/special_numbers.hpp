// NaN and the infinities, which JSON has no numbers for. They are such as {"number": "-inf"}.
#pragma once

#include <optional>
#include "common/spec/json_fwd.hpp"

namespace stoker {

std::optional<double> special_number_in(const Json& value);
Json number_json(double number);

}  // namespace stoker
