#pragma once

#include "trainer/keras/layer.hpp"

namespace stoker::trainer {

LayerRecipe parse_lstm(LayerOptions& options);
LayerRecipe parse_gru(LayerOptions& options);
LayerRecipe parse_bidirectional(LayerOptions& options);

}  // namespace stoker::trainer
