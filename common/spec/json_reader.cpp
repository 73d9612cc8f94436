#include "common/spec/json_reader.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

constexpr int kDeepestNesting = 128;
constexpr std::uintmax_t kLargestFileBytes = 64 << 20;

// The library's messages start with its own code: "[json.exception.parse_error.101] ...".
std::string without_exception_code(std::string_view message) {
  const std::size_t end = message.find("] ");
  return std::string(end == std::string_view::npos ? message : message.substr(end + 2));
}

// What Windows PowerShell's `>` writes. Beyond ASCII it becomes JSON's escapes, which are UTF-16.
std::string from_utf16(std::string_view bytes) {
  const std::size_t low = bytes.starts_with("\xff\xfe") ? 0 : 1;
  std::string text;
  for (std::size_t i = 2; i + 1 < bytes.size(); i += 2) {
    const unsigned unit = static_cast<unsigned char>(bytes[i + low]) +
                          256U * static_cast<unsigned char>(bytes[i + 1 - low]);
    text += unit < 128 ? std::string(1, static_cast<char>(unit)) : fmt::format("\\u{:04x}", unit);
  }
  return text;
}

// Where the string, comment or other character at `start` has its last byte.
std::size_t end_of_token(std::string_view text, std::size_t start) {
  const std::string_view rest = text.substr(start);
  if (rest.starts_with("//")) return std::min(text.find_first_of("\r\n", start), text.size());
  if (rest.starts_with("/*")) return std::min(text.find("*/", start + 2), text.size()) + 1;
  if (!rest.starts_with('"')) return start;
  std::size_t end = start + 1;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  return end;
}

// With spaces, so that errors keep their columns.
void blank_trailing_commas(std::string& text) {
  const auto is_among = [](char character, std::string_view set) {
    return set.find(character) != std::string_view::npos;
  };
  char previous = '[';
  std::size_t comma = std::string::npos;
  for (std::size_t i = 0; i < text.size(); i = end_of_token(text, i) + 1) {
    if (is_among(text[i], " \t\r\n/")) continue;
    if (comma != std::string::npos && is_among(text[i], "]}")) text[comma] = ' ';
    comma = text[i] == ',' && !is_among(previous, "[{,") ? i : std::string::npos;
    previous = text[i];
  }
}

}  // namespace

Json parse_json_text(std::string_view text, const std::string& origin, std::size_t most_values) {
  std::vector<std::set<std::string>> open_objects;
  std::size_t values = 0;
  const auto check = [&](int depth, Json::parse_event_t event, Json& parsed) {
    using enum Json::parse_event_t;
    if ((event == value || event == object_start || event == array_start) &&
        ++values > most_values) {
      throw SpecError(fmt::format("{}: more than {} values. Send a job as text.", origin,
                                  format_count(most_values)));
    }
    if (depth > kDeepestNesting) {
      throw SpecError(fmt::format("{}: nested more than {} deep.", origin, kDeepestNesting));
    }
    if (event == object_start) open_objects.emplace_back();
    if (event == object_end) open_objects.pop_back();
    if (event == key && !open_objects.back().insert(parsed.get<std::string>()).second) {
      throw SpecError(
          fmt::format("{}: the key {} is given twice. Remove one.", origin, dump_json(parsed)));
    }
    return true;
  };
  try {
    return Json::parse(text, check, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    throw SpecError(
        fmt::format("{}: not valid JSON: {}.", origin, without_exception_code(error.what())));
  }
}

std::string read_json_text(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::string block(1 << 16, '\0');
  while (file.read(block.data(), std::ssize(block)).gcount() > 0) {
    text.append(block, 0, static_cast<std::size_t>(file.gcount()));
    if (text.size() > kLargestFileBytes || text.starts_with("\x89HDF")) {
      throw SpecError(
          fmt::format("{}: this is data, not JSON. Give the path of a JSON file.", path.string()));
    }
  }
  if (!file.eof()) {
    throw SpecError(fmt::format("{}: {}. Check the path.", path.string(), std::strerror(errno)));
  }
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) text = from_utf16(text);
  if (text.find_first_not_of(" \t\r\n") == std::string::npos) {
    throw SpecError(fmt::format("{}: is empty, so not valid JSON. Check the path.", path.string()));
  }
  blank_trailing_commas(text);
  return text;
}

Json read_json_file(const std::filesystem::path& path) {
  return parse_json_text(read_json_text(path), path.string());
}

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

bool JsonValue::is_text() const {
  return value_->is_string();
}

bool JsonValue::is_text(std::string_view text) const {
  return is_text() && value_->get_ref<const std::string&>() == text;
}

bool JsonValue::is_boolean() const {
  return value_->is_boolean();
}

bool JsonValue::is_number() const {
  return value_->is_number();
}

bool JsonValue::is_list() const {
  return value_->is_array();
}

bool JsonValue::is_object() const {
  return value_->is_object();
}

std::string JsonValue::text() const {
  if (!is_text()) refuse("text");
  auto text = value_->get<std::string>();
  // A path or a name would end there.
  if (text.find('\0') != std::string::npos) refuse("text without a NUL character");
  return text;
}

bool JsonValue::boolean() const {
  if (!is_boolean()) refuse("true or false");
  return value_->get<bool>();
}

double JsonValue::number() const {
  if (!is_number() || !std::isfinite(value_->get<double>())) refuse("a number");
  return value_->get<double>();
}

std::uint64_t JsonValue::whole_number(std::uint64_t least, std::uint64_t most) const {
  if (is_number()) {
    const auto real = value_->get<double>();
    const bool whole = value_->is_number_integer() || (real == std::floor(real) && real < 0x1p64);
    if (whole && real >= 0) {
      const auto result = value_->get<std::uint64_t>();
      if (result >= least && result <= most) return result;
    }
  }
  refuse(most == std::numeric_limits<std::uint64_t>::max()
             ? fmt::format("a whole number, {} or more", least)
             : fmt::format("a whole number from {} to {}", least, format_count(most)));
}

std::vector<JsonValue> JsonValue::items() const {
  if (!is_list()) refuse("a list");
  std::vector<JsonValue> result;
  for (const Json& item : *value_) {
    result.emplace_back(item, fmt::format("{}[{}]", path_, result.size()));
  }
  return result;
}

std::vector<std::pair<std::string, JsonValue>> JsonValue::members() const {
  if (!is_object()) refuse("an object");
  std::vector<std::pair<std::string, JsonValue>> result;
  for (auto member = value_->begin(); member != value_->end(); ++member) {
    result.emplace_back(member.key(), JsonValue(*member, path_to(member.key())));
  }
  return result;
}

std::optional<JsonValue> JsonValue::find(std::string_view key) const {
  if (!is_object()) refuse("an object");
  const auto found = value_->find(std::string(key));
  if (found == value_->end() || found->is_null()) return std::nullopt;
  return JsonValue(*found, path_to(key));
}

JsonValue JsonValue::at(std::string_view key) const {
  if (auto found = find(key)) return *found;
  throw SpecError(fmt::format("\"{}\" is missing. Add it.", path_to(key)));
}

void JsonValue::allow_keys(std::initializer_list<std::string_view> known) const {
  const std::vector<std::string> names(known.begin(), known.end());
  for (const auto& [key, member] : members()) {
    if (std::ranges::count(known, key) > 0) continue;
    const auto nearest = nearest_name(key, names);
    throw SpecError(fmt::format("unknown key \"{}\". {}", member.path(),
                                nearest ? fmt::format("Did you mean \"{}\"?", *nearest)
                                        : fmt::format("The keys are {}.", format_names(names))));
  }
}

void JsonValue::refuse(std::string_view expected) const {
  constexpr std::size_t kLongestShown = 60;
  std::string shown = dump_json(*value_);
  if (shown.size() > kLongestShown)
    shown = is_text() ? "that text" : shown.front() + std::string("...");
  const std::string subject = path_.empty() ? "the top level" : fmt::format("\"{}\"", path_);
  throw SpecError(fmt::format("{} must be {}, not {}.", subject, expected, shown));
}

std::string JsonValue::path_to(std::string_view key) const {
  return path_.empty() ? std::string(key) : fmt::format("{}.{}", path_, key);
}

}  // namespace stoker
