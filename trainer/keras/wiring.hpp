// Fills in the calls and the ports of a model whose layers are read.
#pragma once

#include <set>

#include "trainer/keras/architecture.hpp"

namespace stoker::trainer {

void wire_sequential(Architecture& model);

// `entries` are the layers' JSON, and `options` the model's. Throws what is among `problems`, too.
void wire_functional(Architecture& model, const std::vector<JsonValue>& entries,
                     KerasOptions& options, bool is_since_316, Problems& problems);

// "dense", "dense_1" and so on.
std::string numbered(std::string_view stem, std::size_t number);
// The first of those that isn't taken.
std::string take_free_name(std::string_view stem, std::set<std::string>& taken);

}  // namespace stoker::trainer
