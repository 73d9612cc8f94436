// Which rank, if any, hangs. Pure.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "common/os/clock.hpp"

namespace stoker::trainer {

enum class Doing : char {
  kWorking = 'w',
  kWaiting = 'o',  // for other ranks, or for a device that may be
  kResting = 'r',  // in a pause
};

struct Activity {
  Doing doing = Doing::kWorking;
  Seconds since{};    // its main thread last got anywhere
  Seconds silence{};  // of its whole process
};

struct Hang {
  enum class Kind : std::uint8_t { kSilent, kStuck, kAllWait };

  Kind kind;
  std::size_t index;
  Seconds time;
};

// Is told, on any thread, that a rank has died or hangs. `cause` is a clause that names the rank.
using LossListener = std::function<void(const std::string& cause, bool is_hang)>;

// A long step is no hang if it is as long for all: only one that keeps another waiting is.
inline std::optional<Hang> find_hang(std::span<const Activity> ranks, Seconds timeout) {
  Seconds longest_wait{};
  Seconds shortest_wait = Seconds::max();
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    if (ranks[i].silence > timeout) return Hang{Hang::Kind::kSilent, i, ranks[i].silence};
    const Seconds wait = ranks[i].doing == Doing::kWaiting ? ranks[i].since : Seconds{};
    longest_wait = std::max(longest_wait, wait);
    shortest_wait = std::min(shortest_wait, wait);
  }
  for (std::size_t i = 0; i < ranks.size() && longest_wait > timeout; ++i) {
    if (ranks[i].doing == Doing::kWorking && ranks[i].since > timeout)
      return Hang{Hang::Kind::kStuck, i, ranks[i].since};
  }
  if (shortest_wait > 2 * timeout) return Hang{Hang::Kind::kAllWait, 0, shortest_wait};
  return std::nullopt;
}

}  // namespace stoker::trainer
