// Feeds arbitrary bytes to the filters and the parsers, and ends the process if one of them
// misbehaves.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace stoker {

// `target` is a filter's name, "pipeline", "npy", "heap", "offsets" or "sparse". Returns whether
// the input was sound.
//
//   a filter's input:   2 bytes: the room | its settings | the chunk
//   a pipeline's input: 2 bytes: the decoded size | 1: the count of filters | 1: those skipped |
//                       for each filter, 1: which, and its settings | the chunk
//   npy's input:        the start of a file
//   a heap's input:     1 byte: the size of a piece | a collection
//   offsets' input:     1 byte: their type | 2: the entries | the offsets
//   a sparse input:     1 byte each: the values' type | the places' | the width; then both lists
//   settings:           1 byte each: an element's size | a block's elements | the block codec
bool fuzz(std::string_view target, std::span<const std::byte> input);

}  // namespace stoker
