// Stands in for the real header, so that any other process may run, or this one die, before each
// access to shared memory.
#pragma once
#pragma GCC system_header

#define Shared RealShared
#include_next "common/shm/shared.hpp"
#undef Shared

#include "tests/simulation/scheduler.hpp"

namespace stoker {

template <typename Value>
struct Shared : RealShared<Value> {
  using Real = RealShared<Value>;
  using Real::Real;
  using Real::operator=;

  Value load(auto... order) const { return Scheduler::yield(), Real::load(order...); }
  void store(Value value, auto... order) { Scheduler::yield(), Real::store(value, order...); }
  Value exchange(Value value, auto... order) {
    return Scheduler::yield(), Real::exchange(value, order...);
  }
  bool compare_exchange_strong(Value& expected, Value value, auto... orders) {
    return Scheduler::yield(), Real::compare_exchange_strong(expected, value, orders...);
  }
};

}  // namespace stoker
