// How a weight starts, and what it is penalised for.
#pragma once

#include "common/spec/json_reader.hpp"
#include "trainer/model/parameters.hpp"

namespace stoker::trainer {

Initializer parse_initializer(const JsonValue& value);

// Keras's default for a kernel. Its default for a bias, zeros, is Initializer{}.
Initializer glorot_uniform();

Regularizer parse_regularizer(const JsonValue& value);

}  // namespace stoker::trainer
