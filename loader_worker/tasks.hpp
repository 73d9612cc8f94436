#pragma once

#include <memory>

#include "common/shm/pulse.hpp"
#include "common/shm/work.hpp"

namespace stoker {

// Carries out any kind of work, on the segments that the process was started with.
class Tasks {
 public:
  Tasks(ControlBlock& control, Pulse& pulse);
  Tasks(const Tasks&) = delete;
  Tasks& operator=(const Tasks&) = delete;
  ~Tasks();

  void carry_out(const Work& work);

 private:
  struct Reading;
  Reading& reading();

  ControlBlock& control_;
  Pulse& pulse_;
  std::unique_ptr<Reading> reading_;
};

int segment_descriptor(SegmentRole role);

}  // namespace stoker
