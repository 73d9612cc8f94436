// Matches a stream's fields to a model. As in Keras, a last axis of 1 may be left out or added.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "client/opening/stream.hpp"
#include "trainer/job/job.hpp"
#include "trainer/model/network.hpp"

namespace stoker::trainer {

// For each input, each target and each sample weight, its field's place in `fields`.
std::vector<std::size_t> used_fields(const Job& job, std::span<const FieldInfo> fields,
                                     std::string_view stream);

// The shapes of the model's inputs, with whatever it leaves open taken from the stream.
std::vector<Shape> resolve_input_shapes(const Job& job, std::span<const FieldInfo> fields,
                                        std::string_view stream);

void require_matching_shapes(const Job& job, const Network& network,
                             std::span<const FieldInfo> fields, std::string_view stream);

}  // namespace stoker::trainer
