// Feeds arbitrary bytes to the filters, and ends the process if one of them misbehaves.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace stoker {

// `target` is a filter's name, or "pipeline". Returns whether the input was a sound chunk.
//
//   a filter's input:   2 bytes: the room | its settings | the chunk
//   a pipeline's input: 2 bytes: the decoded size | 1: the count of filters | 1: those skipped |
//                       for each filter, 1: which, and its settings | the chunk
//   settings:           1 byte each: an element's size | a block's elements | the block codec
bool fuzz(std::string_view target, std::span<const std::byte> input);

}  // namespace stoker
