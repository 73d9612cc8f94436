#pragma once

#include <memory>

#include "common/shm/pulse.hpp"
#include "common/shm/work.hpp"
#include "loader_worker/distant/distant_store.hpp"
#include "loader_worker/format/any/any_format.hpp"
#include "loader_worker/survey/surveyor.hpp"

namespace stoker {

// Carries out any kind of work, on the segments that the process was started with.
class Tasks {
 public:
  Tasks(ControlBlock& control, Pulse& pulse);
  Tasks(const Tasks&) = delete;
  Tasks& operator=(const Tasks&) = delete;
  ~Tasks();

  // False if it was deferred: its bytes are on their way, and it is to be carried out again.
  bool carry_out(const Claim& claim, bool may_defer);
  // Whether more work should be begun before any that was deferred is finished.
  bool wants_more_work();

 private:
  void carry_out(const Work& work);
  struct Readers;
  Readers& readers();

  ControlBlock& control_;
  Pulse& pulse_;
  DistantStore store_;
  AnyFormat format_;
  Surveyor surveyor_;
  std::unique_ptr<Readers> readers_;
};

int segment_descriptor(SegmentRole role);

}  // namespace stoker
