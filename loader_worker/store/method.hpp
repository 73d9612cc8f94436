// How a stream's bytes are best read.
#pragma once

#include <cstdint>
#include <optional>

#include "common/plan/plan.hpp"

namespace stoker {

enum class Method : std::uint8_t { kMapped, kBuffered, kDirect, kPread };

// By $STOKER_IO.
std::optional<Method> forced_method();
bool are_all_files_forced_distant();

// Such data would only churn the page cache, and push out everything else.
bool exceeds_page_cache(const Plan& plan);

}  // namespace stoker
