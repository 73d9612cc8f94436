#pragma once

#include "common/os/descriptor.hpp"
#include "daemon/cores/placement.hpp"

namespace stoker {

// How one user's daemons keep off each other's cores. One file has a range for each core, in
// which a daemon locks a byte for each of its tenants, so what a dead daemon held is free at once.
// It is only advice: without the file or its locks, a daemon sees no others.
class CoreLedger {
 public:
  CoreLedger();

  // Adds what other daemons use.
  void add_others(const Topology& machine, Occupancy& occupancy) const;
  void publish(const Occupancy& ours);

  // Keeps other daemons from choosing at the same moment, as the ranks of a launcher would. It
  // waits for them a few milliseconds at most.
  class Turn {
   public:
    explicit Turn(const CoreLedger& ledger);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    int file_;
  };

 private:
  Descriptor file_;
  std::map<off_t, off_t> held_;  // lengths, by their starts
};

}  // namespace stoker
