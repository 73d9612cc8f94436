// What the ranks of a job do together. NCCL does the work on GPUs, and a ring over TCP on CPUs.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

namespace stoker::trainer {

// What a library needs to find the other ranks.
struct Introduction {
  std::size_t rank;
  std::size_t count;
  bool are_all_local;
  std::string address;  // of this machine, by which the others reach it
  // Every rank calls it in turn, and gets all their bytes.
  std::function<std::vector<std::string>(const std::string& own)> exchange;
};

// On the memory of one back end. Every rank makes the same calls in the same order, and gets the
// same bits. A call reads what the work before it has left.
class Collectives {
 public:
  virtual ~Collectives() = default;

  virtual std::string description() const = 0;  // the library

  // These two may run beside later work, which must leave their memory alone until join().
  virtual void add_up(float* values, std::size_t count) = 0;
  virtual void copy_from_first(float* values, std::size_t count) = 0;
  // Later work waits for all of them. The host may not.
  virtual void join() = 0;
};

}  // namespace stoker::trainer
