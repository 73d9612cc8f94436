#pragma once

#include <functional>
#include <string>
#include <vector>

#include "client/link/crew.hpp"
#include "client/running/batch.hpp"
#include "common/plan/survey.hpp"
#include "common/row_set.hpp"

namespace stoker {

struct FieldPlan;

// What a stream that is opening has found so far.
struct Surveyed {
  Crew& crew;
  const StreamSpec& spec;  // with its fields listed
  const Survey& survey;
  bool is_tiled = false;  // a pass's rows are then those of Patch::as_tiling

  std::optional<Patch> patch() const;
  Surveyed tiled() const { return {crew, spec, survey, true}; }
};

// The tiles of every part that has any of the stream's `rows`.
RowSet tiles_of(const Surveyed& stream, const RowSet& rows);
// Along the axes that are cut, of the parts that have any of `rows`.
std::uint64_t volume_of(const Surveyed& stream, const RowSet& rows);

// Goes once through `rows`, in order, with the stream's workers. The batches depend on nothing but
// the fields and the rows. A pass that takes long shows its progress on standard error, as `stage`.
void make_opening_pass(const Surveyed& stream, const std::vector<FieldPlan>& fields,
                       const RowSet& rows, const std::string& stage,
                       const std::function<void(const Batch&)>& consume);

// The same, leaving `spare_bytes` of `memory` to the caller. If the pass can't do with the rest, it
// lowers them before its first batch.
void make_opening_pass(const Surveyed& stream, const std::vector<FieldPlan>& fields,
                       const RowSet& rows, const std::string& stage, std::uint64_t& spare_bytes,
                       const std::function<void(const Batch&)>& consume);

}  // namespace stoker
