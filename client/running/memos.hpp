// Has a worker look in the disk cache, which the consumer never touches itself. The crew's board
// must be empty. An empty `answer` stands for the index.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "client/link/crew.hpp"

namespace stoker {

// True if the cache had the answer for these very files.
bool recall(Crew& crew, std::string_view question, std::span<std::byte> answer = {});
void remember(Crew& crew, std::string_view question, std::span<const std::byte> answer = {});

}  // namespace stoker
