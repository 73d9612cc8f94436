#include "trainer/keras/python_json.hpp"

#include <nlohmann/json.hpp>

#include "common/spec/json_reader.hpp"

namespace stoker::trainer {
namespace {

constexpr std::string_view kLargestDouble = "1.7976931348623157e+308";

std::string replaced_outside_strings(std::string_view text, std::string_view from,
                                     std::string_view to) {
  std::string result;
  bool in_string = false;
  while (!text.empty()) {
    const bool is_found = !in_string && text.starts_with(from);
    const std::string_view taken = text.substr(0, is_found ? from.size() : text[0] == '\\' ? 2 : 1);
    result += is_found ? to : taken;
    in_string ^= taken == "\"";
    text.remove_prefix(taken.size());
  }
  return result;
}

}  // namespace

Json parse_python_json(std::string_view text, const std::string& origin) {
  return parse_json_text(replaced_outside_strings(text, "Infinity", kLargestDouble), origin);
}

std::string dump_python_json(const Json& value) {
  return replaced_outside_strings(dump_json(value), kLargestDouble, "Infinity");
}

}  // namespace stoker::trainer
