#pragma once

#include <optional>
#include <string>

#include "client/link/crew.hpp"
#include "client/running/batch.hpp"
#include "client/running/read_ahead.hpp"
#include "client/running/ring.hpp"
#include "client/running/wake_pacer.hpp"
#include "client/running/warming.hpp"
#include "common/plan/sample_map.hpp"

namespace stoker {

// One plan being carried out: its segments, its workers and the batches that they fill. A stream
// has one for each pass that it makes as it opens, and then its own.
class Pipeline {
 public:
  // `stage` is what `status` calls it. The first pipeline of a crew also builds the index.
  Pipeline(Crew& crew, const Survey& survey, Plan plan, SampleTable samples,
           const std::string& stage, std::uint64_t first_batch = 0);
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  Batch next();
  // In private memory.
  Batch take(std::span<const std::uint64_t> rows, std::uint64_t pass);

  const Plan& plan() const { return plan_; }
  const CpuList& cpus() const { return cpus_; }
  const Ring& ring() const { return *ring_; }
  ReadAhead& read_ahead() { return *read_ahead_; }

 private:
  // `rooms` has, for each ragged field, the least room to give it, and gets the room that it has.
  Batch take_some(std::span<const std::uint64_t> rows, std::uint64_t pass,
                  std::vector<Shape>& rooms);
  Batch view_of(const std::shared_ptr<std::byte>& buffer, std::uint64_t samples) const;
  void await_loads();
  void tend_warming();
  std::uint32_t await_buffer();

  Crew& crew_;
  Plan plan_;
  CpuList cpus_;
  bool has_begun_ = false;
  bool has_ragged_fields_ = std::ranges::any_of(plan_.fields, &FieldPlan::is_ragged);
  std::optional<Ring> ring_;
  std::optional<ReadAhead> read_ahead_;
  std::optional<Warming> warming_;
  std::uint64_t first_wait_ns_ = 0;
  WakePacer pacer_;
};

}  // namespace stoker
