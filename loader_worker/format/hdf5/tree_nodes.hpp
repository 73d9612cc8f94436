#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "loader_worker/store/store.hpp"

namespace stoker {

// Where the metadata lies to which a node of a B-tree of version 1 or of an extensible array leads,
// last first. libhdf5 would read those one at a time. This is a guess for reading ahead, so any
// bytes will do, and it takes addresses to have the usual eight.
std::vector<Extent> children_of_tree_node(std::span<const std::byte> node);

}  // namespace stoker
