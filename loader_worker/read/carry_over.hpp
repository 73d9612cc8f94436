// A pool may end within a chunk. It then keeps, after its own rows, those of the next pool that lie
// in that chunk. The next one copies them instead of decoding it again.
#pragma once

#include <span>
#include <vector>

#include "common/plan/sample_order.hpp"
#include "common/plan/survey.hpp"

namespace stoker {

// The first of the next pool's runs, with their places there, and at most `most_rows` in all.
// `arrays` are the leading field's.
std::vector<RowRun> find_carried(const RowRun& last_run, std::span<const RowRun> next_runs,
                                 std::span<const ArrayRows> arrays, std::uint64_t most_rows);

// A pool's runs without its first `places`, from which their places then count.
void drop_places(std::vector<RowRun>& runs, std::uint64_t places);

}  // namespace stoker
