#include "common/text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <numeric>
#include <vector>

namespace stoker {
namespace {

// Edits between two words, ignoring case. Swapping two neighbours counts as one.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  const auto same = [&](std::size_t i, std::size_t j) {
    return std::tolower(static_cast<unsigned char>(from[i - 1])) ==
           std::tolower(static_cast<unsigned char>(to[j - 1]));
  };
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<std::size_t> previous = row;
  std::vector<std::size_t> before_previous = row;
  for (std::size_t i = 1; i <= from.size(); ++i) {
    before_previous.swap(previous);
    previous.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= to.size(); ++j) {
      row[j] = std::min({previous[j] + 1, row[j - 1] + 1, previous[j - 1] + (same(i, j) ? 0 : 1)});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j)) {
        row[j] = std::min(row[j], before_previous[j - 2] + 1);
      }
    }
  }
  return row.back();
}

struct Character {
  std::size_t bytes;
  utf8proc_int32_t code;  // negative if the first byte starts none
};

Character first_character(std::string_view text) {
  utf8proc_int32_t code = 0;
  const auto bytes = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                      std::ssize(text), &code);
  return bytes > 0 ? Character{static_cast<std::size_t>(bytes), code} : Character{1, -1};
}

// No control character, line break or change of direction, and none that XML forbids.
bool is_plain(utf8proc_int32_t code) {
  const bool steers = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return code >= 0 && !steers && utf8proc_category(code) != UTF8PROC_CATEGORY_CC &&
         (code & 0xfffe) != 0xfffe;
}

std::string escaped_unless(const auto& is_kept, std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const auto [bytes, code] = first_character(text);
    for (const char byte : text.substr(0, bytes)) {
      result += is_kept(code) ? std::string(1, byte)
                              : fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    }
    text.remove_prefix(bytes);
  }
  return result;
}

}  // namespace

std::string format_count(std::uint64_t count) {
  std::string digits = std::to_string(count);
  for (std::size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

std::string format_bytes(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return fmt::format("{:.{}f} {}", value, value < 100 ? 1 : 0, kUnits.at(unit));
}

std::string format_shape(std::span<const std::uint64_t> shape) {
  return fmt::format("({}{})", fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
}

std::string format_names(std::span<const std::string> names) {
  constexpr std::size_t kMostShown = 12;
  if (names.empty()) return "none";
  const auto shown = names.first(std::min(names.size(), kMostShown));
  std::string text = fmt::format("\"{}\"", fmt::join(shown, "\", \""));
  if (names.size() > shown.size()) text += fmt::format(" and {} more", names.size() - shown.size());
  return text;
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", format_count(count), noun, count == 1 ? "" : "s");
}

std::string format_duration(std::chrono::duration<double> duration) {
  if (duration.count() < 59.95) return fmt::format("{:.1f}s", duration.count());
  const long long seconds = std::llround(duration.count());
  if (seconds < 3600) return fmt::format("{}m{:02}s", seconds / 60, seconds % 60);
  return fmt::format("{}h{:02}m", seconds / 3600, seconds / 60 % 60);
}

std::string printable(std::string_view text) {
  return escaped_unless(is_plain, text);
}

std::string xml_text(std::string_view text) {
  std::string escaped;
  for (const char character : printable(text)) {
    const bool is_markup = character == '<' || character == '>' || character == '&';
    escaped += is_markup ? fmt::format("&#{};", int{character}) : std::string(1, character);
  }
  return escaped;
}

std::string as_utf8(std::string_view text) {
  return escaped_unless([](auto code) { return code >= 0; }, text);
}

std::size_t display_width(std::string_view text) {
  std::size_t columns = 0;
  while (!text.empty()) {
    const auto [bytes, code] = first_character(text);
    columns += code < 0 ? 1 : utf8proc_charwidth(code);
    text.remove_prefix(bytes);
  }
  return columns;
}

std::string_view last_columns(std::string_view text, std::size_t columns) {
  for (std::size_t width = display_width(text); width > columns;) {
    const std::size_t bytes = first_character(text).bytes;
    width -= display_width(text.substr(0, bytes));
    text.remove_prefix(bytes);
  }
  return text;
}

std::optional<std::string> nearest_name(std::string_view word,
                                        std::span<const std::string> candidates,
                                        std::size_t most_edits) {
  std::optional<std::string> nearest;
  std::size_t fewest_edits = std::clamp<std::size_t>((word.size() + 1) / 3, 1, most_edits) + 1;
  for (const std::string& candidate : candidates) {
    const std::size_t edits = edit_distance(word, candidate);
    if (edits < fewest_edits) {
      fewest_edits = edits;
      nearest = candidate;
    }
  }
  return nearest;
}

}  // namespace stoker
