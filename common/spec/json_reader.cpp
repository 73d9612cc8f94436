#include "common/spec/json_reader.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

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

std::string read_json_text(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::string block(1 << 16, '\0');
  while (file.read(block.data(), std::ssize(block)).gcount() > 0) {
    text.append(block, 0, static_cast<std::size_t>(file.gcount()));
    if (text.size() > kLargestJsonBytes) {
      throw SpecError(
          fmt::format("{}: is larger than {}, the limit for JSON. Check the path, or keep long "
                      "lists in a dataset.",
                      path.string(), format_bytes(kLargestJsonBytes)));
    }
    if (text.starts_with("\x89HDF")) {
      throw SpecError(
          fmt::format("{}: this is data, not JSON. Give the path of a JSON file.", path.string()));
    }
  }
  if (!file.eof()) {
    throw SpecError(fmt::format("{}: {}. Check the path.", path.string(), std::strerror(errno)));
  }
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

void add_new_member(Json& object, const std::string& key, Json value) {
  if (object.is_null()) object = Json::object();
  object.get_ref<Json::object_t&>().emplace_back(key, std::move(value));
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

void JsonValue::allow_keys(const std::vector<std::string_view>& known) const {
  const std::vector<std::string> names(known.begin(), known.end());
  constexpr std::size_t kMostTold = 10;
  std::string message;
  bool lacks_a_guess = false;
  for (std::size_t told = 0; const auto& [key, member] : members()) {
    if (std::ranges::count(known, key) > 0 || told++ >= kMostTold) continue;
    message += fmt::format("{}unknown key \"{}\".", message.empty() ? "" : " And ", member.path());
    const auto nearest = nearest_name(key, names);
    if (nearest) message += fmt::format(" Did you mean \"{}\"?", *nearest);
    lacks_a_guess |= !nearest;
  }
  if (lacks_a_guess) message += fmt::format(" The keys are {}.", format_names(names));
  if (!message.empty()) throw SpecError(message);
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
