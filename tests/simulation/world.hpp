#pragma once

#include <cstdint>
#include <string>

namespace stoker {

// Rules that a run may break, to show that the simulation would notice.
enum class Breach : std::uint8_t {
  kNone,
  kDaemonSkipsFence,    // hands work on as soon as it has sent the kill
  kConsumerSkipsFence,  // starts the next daemon while the last one's workers run
  kWorkerFinishesEarly  // publishes before its last write
};

struct Outcome {
  std::string violation;  // empty if every batch came, and was right
  std::uint64_t turns = 0;
  std::uint64_t restarts = 0;
  std::uint64_t daemons = 0;
};

// A consumer takes batches from a pooled plan and seeks, through the real board, read-ahead and
// supervisor, while workers and daemons are killed and stopped. Memory is sequentially consistent.
Outcome simulate(std::uint64_t seed, Breach breach = Breach::kNone);

}  // namespace stoker
