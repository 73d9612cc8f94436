// JSON as Python has it, with Infinity for a number. In between, that is the largest double.
#pragma once

#include <string>
#include <string_view>

#include "common/spec/json_fwd.hpp"

namespace stoker::trainer {

Json parse_python_json(std::string_view text, const std::string& origin);
std::string dump_python_json(const Json& value);

}  // namespace stoker::trainer
