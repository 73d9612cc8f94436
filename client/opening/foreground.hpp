// `patch.foreground`: which boxes have enough of it, and where random ones are centred.
#pragma once

#include "client/opening/list_room.hpp"
#include "common/plan/field_plan.hpp"

namespace stoker {

// For a bool for each value of a box.
FieldPlan plan_foreground(const Surveyed& stream, FieldSpec spec, std::uint32_t surveyed);

// Those of `rows` in which more than `above` of the field is not 0.
RowSet boxes_with_foreground(const Surveyed& stream, const FieldPlan& field, const RowSet& rows,
                             ListRoom& room);

// An even sample of each part's places where the field is not 0, as Corners reads them.
std::vector<std::uint64_t> find_centres(const Surveyed& stream, const FieldPlan& field,
                                        const RowSet& rows, ListRoom& room);

}  // namespace stoker
