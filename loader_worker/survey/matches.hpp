// Paths with stars, such as "*/image". A `*` stands for any part of one name.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/spec/stream_spec.hpp"
#include "loader_worker/array/format.hpp"

namespace stoker {

// Runs of digits go by their value, so 2 comes before 10.
bool is_numerically_before(std::string_view first, std::string_view second);
// Of two paths, at the first name in which they differ.
bool is_numerically_after(std::string_view first, std::string_view second);
void sort_names(std::vector<std::string>& names, std::optional<Sort> sort);

// What the stars stand for, each followed by a slash. Nothing if `name` doesn't fit.
std::optional<std::string> stem_of(std::string_view name, std::string_view pattern);

// Unless the file has something of that very name.
bool is_pattern(const File& file, const std::string& path);

// The pattern up to the end of its first name with a star.
std::string head_of(const std::string& pattern);
// The names that fit the last of `head`, in order.
std::vector<std::string> names_under(const File& file, const std::string& head,
                                     std::optional<Sort> sort);

struct Match {
  std::string path;
  std::string stem;  // which tells whose sample it is
  std::unique_ptr<Node> node;
};

// In order. `names` are some of names_under(head_of(pattern)).
void for_each_match(const File& file, const std::string& pattern,
                    std::span<const std::string> names, std::optional<Sort> sort,
                    const std::function<void(Match)>& visit);

}  // namespace stoker
