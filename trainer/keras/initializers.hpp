#pragma once

#include "common/spec/json_reader.hpp"
#include "trainer/model/initializer.hpp"

namespace stoker::trainer {

Initializer parse_initializer(const JsonValue& value);

// Keras's default for a kernel. Its default for a bias, zeros, is Initializer{}.
Initializer glorot_uniform();

}  // namespace stoker::trainer
