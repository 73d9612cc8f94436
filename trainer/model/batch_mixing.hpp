#pragma once

#include <optional>
#include <string>

#include "trainer/model/network.hpp"

namespace stoker::trainer {

// The part of the model, if any, whose result for one sample depends on the others of its batch,
// as a mean along the batch's axis does, or on its place among them. Ranks would each see only
// their own. Batch norm is none.
std::optional<std::string> find_batch_mixing(const Network& network);

}  // namespace stoker::trainer
