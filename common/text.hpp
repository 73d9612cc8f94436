// Numbers and names as they appear in messages.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace stoker {

std::string format_count(std::uint64_t count);                        // 100,000
std::string format_bytes(std::uint64_t bytes);                        // 1.5 GiB
std::string format_shape(std::span<const std::uint64_t> shape);       // (1000, 4)
std::string format_names(std::span<const std::string> names);         // "a", "b" and 3 more
std::string counted(std::uint64_t count, std::string_view noun);      // 1,000 samples
std::string format_duration(std::chrono::duration<double> duration);  // 4.2s, 3m07s, 1h02m

// Escapes control characters, so that a name from a user can't break a line or drive a terminal.
std::string printable(std::string_view text);

// The same between the tags of an SVG file.
std::string xml_text(std::string_view text);

// Escapes only the bytes that are not UTF-8, so that two names stay two in JSON.
std::string as_utf8(std::string_view text);

// In a terminal's columns.
std::size_t display_width(std::string_view text);
std::string_view last_columns(std::string_view text, std::size_t columns);

// The candidate that `word` most likely misspells, if any is close.
std::optional<std::string> nearest_name(std::string_view word,
                                        std::span<const std::string> candidates,
                                        std::size_t most_edits = 8);

}  // namespace stoker
