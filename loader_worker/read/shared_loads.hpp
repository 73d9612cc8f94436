#pragma once

#include <deque>
#include <functional>
#include <map>
#include <vector>

#include "common/plan/plan.hpp"
#include "common/shm/joint_work.hpp"
#include "common/shm/work.hpp"
#include "loader_worker/read/field_reader.hpp"

namespace stoker {

// Fills the cached fields that a stream shares, together with the other streams' workers. Each of
// its loads but the last does those of its parts that nobody else does. The last one ends only when
// all parts are done, and does any that is left.
class SharedLoads {
 public:
  // Asks the reader for a share of a field's rows. The number differs between
  // fields, and the list is to keep its runs.
  using Request =
      std::function<void(const FieldRows&, std::byte*, Share, std::size_t, std::vector<RowRun>&)>;

  // The segments' descriptors are `first_segment` and those after it.
  SharedLoads(const Plan& plan, const Catalog& catalog, int first_segment, Pulse& pulse);

  bool empty() const { return segments_.empty(); }
  std::byte* rows_of(const FieldPlan& field) const {
    return segments_[*field.shared_segment].mapping.bytes().data() + field.pool_offset +
           field.record_offset;
  }

  void load_free_parts(Share share, FieldReader& reader, const Request& request);
  void load_leftovers(FieldReader& reader, const Request& request);

 private:
  struct Segment {
    Segment(int descriptor, std::uint32_t sharer);

    Mapping mapping;
    JointWork work;
    std::uint32_t parts;
    std::map<std::uint64_t, FieldPlan> fields;  // as they are held, by their offsets
  };

  struct HeldPart {
    Segment& segment;
    std::uint32_t part;
    JointWork::Hold hold;
  };

  void load(HeldPart& held, FieldReader& reader, const Request& request);

  const Catalog& catalog_;
  Pulse& pulse_;
  std::deque<Segment> segments_;
  // By the load's share. They stay held, or another stream would fetch their bytes too.
  std::map<std::uint32_t, HeldPart> deferred_;
};

}  // namespace stoker
