#pragma once

#include <memory>

#include "common/shm/pulse.hpp"
#include "common/shm/work.hpp"
#include "loader_worker/format/any/any_format.hpp"
#include "loader_worker/store/file_store.hpp"
#include "loader_worker/survey/surveyor.hpp"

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
  struct Readers;
  Readers& readers();

  ControlBlock& control_;
  Pulse& pulse_;
  FileStore store_;
  AnyFormat format_;
  Surveyor surveyor_;
  std::unique_ptr<Readers> readers_;
};

int segment_descriptor(SegmentRole role);

}  // namespace stoker
