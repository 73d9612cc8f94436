#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "common/plan/plan.hpp"
#include "common/shm/segment.hpp"

namespace stoker {

// Keeps track of the ring's buffers: free, taken for a worker to fill, or lent to the consumer.
class Ring {
 public:
  Ring(const Plan& plan, Mapping mapping);

  std::span<std::byte> memory() const;
  std::shared_ptr<void> keep_alive() const { return loans_; }

  bool has_free_buffer();
  std::uint32_t take_buffer();
  void give_back(std::uint32_t buffer);

  // The bytes of a taken buffer, for as long as the result lives; any thread may drop it, even
  // after the ring has gone. If lending would starve the workers, this is a private copy.
  std::shared_ptr<std::byte> lend(std::uint32_t buffer);

 private:
  struct Loans;

  void collect_returns();

  std::uint64_t buffer_bytes_;
  std::uint32_t most_lent_;
  std::shared_ptr<Loans> loans_;
  std::vector<std::uint32_t> free_;
  std::vector<std::uint32_t> lent_;
};

}  // namespace stoker
