// Values that have names: strings, categoricals, enumerations and flags. All throw Unreadable.
#pragma once

#include "loader_worker/convention/interpret.hpp"

namespace stoker {

inline constexpr std::uint64_t kMostClasses = std::uint64_t{1} << 20;

// Decides whether the values arrive by their names, as classes or as hashes. If they don't, their
// names become facts, on which files must agree.
bool name_values(Described& described, const ElementType& type, Interpretation& how);

// For values that arrive as classes. It reads them, if there is no other way to know their names.
void find_classes(Described& described, std::uint64_t memory_bytes, Interpretation& how);

// `value_of` gives a name's value, or nothing to make it an error if it is ever read.
std::vector<Code> codes_for(
    const std::vector<Category>& categories,
    const std::function<std::optional<std::int64_t>(const std::string&)>& value_of);

}  // namespace stoker
