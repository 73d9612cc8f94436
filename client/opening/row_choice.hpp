// Which rows a stream uses: `rows`, then `split`.
#pragma once

#include <optional>

#include "client/opening/choosing_field.hpp"
#include "client/opening/list_room.hpp"
#include "common/row_set.hpp"

namespace stoker {

struct RowChoice {
  RowSet rows;
  RowSet group_starts;  // where the group changes, if there is a window
};

// Narrows `listed`. To be left with no row is a SpecError. `room` holds the result.
RowChoice choose_rows(const Surveyed& stream, const RowSet& listed,
                      const std::optional<ChoosingField>& mask,
                      const std::optional<ChoosingField>& group, ListRoom& room);

}  // namespace stoker
