#pragma once

#include <Python.h>
#include <cxxabi.h>
#include <unistd.h>

namespace stoker {

// Lets other Python threads run while it lives.
class ReleasedGil {
 public:
  ReleasedGil() : thread_(PyEval_SaveThread()) { current() = this; }
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil() { retake(); }

  // Runs the handlers of signals that have arrived. False, with Python's error set, if one raised.
  static bool handle_signals() {
    ReleasedGil& released = *current();
    released.retake();
    const bool is_fine = PyErr_CheckSignals() == 0;
    released.thread_ = PyEval_SaveThread();
    current() = &released;
    return is_fine;
  }

 private:
  static ReleasedGil*& current() {
    static thread_local ReleasedGil* innermost = nullptr;
    return innermost;
  }

  // An interpreter that is exiting ends a daemon thread here, by an unwinding that C++ frames don't
  // survive. The thread waits for the end of the process instead.
  void retake() const {
    try {
      PyEval_RestoreThread(thread_);
    } catch (abi::__forced_unwind&) {
      for (;;) pause();
    }
  }

  PyThreadState* thread_;
};

}  // namespace stoker
