// `sample_by`. Each function gives a weight for each of `rows`.
#pragma once

#include <vector>

#include "client/opening/choosing_field.hpp"
#include "client/opening/list_room.hpp"

namespace stoker {

std::vector<double> read_weights(const ChoosingField& field, const RowSet& rows, ListRoom& room);

// Every class weighs the same.
std::vector<double> balance_classes(const ChoosingField& field, const RowSet& rows, ListRoom& room);

}  // namespace stoker
