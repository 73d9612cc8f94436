// Links rank 0 with each of the others.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "common/os/clock.hpp"
#include "trainer/ranks/link.hpp"
#include "trainer/ranks/network.hpp"

namespace stoker::trainer {

struct Meeting {
  std::vector<Link> links;                 // of rank 0 to ranks 1 and up; of another, to rank 0
  std::string address = kLoopbackAddress;  // by which all the others reach this one
  std::vector<pid_t> children;             // if it started them
};

struct Appointment {
  std::size_t rank;
  std::size_t count;
  std::filesystem::path output;
  std::string launch;
  Seconds patience;
};

// For the tasks of a launcher. Rank 0 listens beyond the loopback only once a rank has asked for
// that, and on nothing after this. Throws Interrupted when asked to stop.
Meeting meet_other_tasks(const Appointment& appointment);

// Starts this program again for each other rank, with `arguments`, "--rank" and its number.
Meeting start_other_ranks(std::size_t count, std::vector<std::string> arguments);
// For one of those.
Meeting meet_parent();

}  // namespace stoker::trainer
