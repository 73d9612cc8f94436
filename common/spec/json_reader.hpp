// Reads JSON that people wrote. Every failure is a SpecError that names the key.
#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/spec/json_fwd.hpp"

namespace stoker {

inline constexpr std::size_t kLargestJsonBytes = 64 << 20;

// Allows comments and a byte-order mark; refuses a repeated key. `origin` names it in errors.
Json parse_json_text(std::string_view text, const std::string& origin,
                     std::size_t most_values = std::numeric_limits<std::size_t>::max());
std::string read_json_text(const std::filesystem::path& path);
Json read_json_file(const std::filesystem::path& path);

// Like Json::dump, but never throws on a name that is not UTF-8.
std::string dump_json(const Json& value, int indent = -1);

// For a key that `object` lacks. Json's own ways look through all the others first.
void add_new_member(Json& object, const std::string& key, Json value);

// A value, and the keys that lead to it, such as "train.fields.x".
class JsonValue {
 public:
  JsonValue(const Json& value, std::string path) : value_(&value), path_(std::move(path)) {}

  const Json& json() const { return *value_; }
  const std::string& path() const { return path_; }

  bool is_text() const;
  bool is_text(std::string_view text) const;
  bool is_boolean() const;
  bool is_number() const;
  bool is_list() const;
  bool is_object() const;

  std::string text() const;
  bool boolean() const;
  double number() const;
  // 128.0 counts as 128.
  std::uint64_t whole_number(std::uint64_t least = 0,
                             std::uint64_t most = std::numeric_limits<std::uint64_t>::max()) const;
  std::vector<JsonValue> items() const;
  std::vector<std::pair<std::string, JsonValue>> members() const;

  // A key that is null counts as absent.
  std::optional<JsonValue> find(std::string_view key) const;
  JsonValue at(std::string_view key) const;

  // Refuses any other key and suggests the nearest known one.
  void allow_keys(const std::vector<std::string_view>& known) const;

  // Throws `"<path>" must be <expected>, not <value>.`
  [[noreturn]] void refuse(std::string_view expected) const;

 private:
  std::string path_to(std::string_view key) const;

  const Json* value_;
  std::string path_;
};

}  // namespace stoker
