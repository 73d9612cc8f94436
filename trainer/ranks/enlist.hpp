// Decides from the command line, the launcher and the job whether this process is one of several
// ranks, and brings them together.
#pragma once

#include <filesystem>
#include <optional>

#include "common/spec/json_fwd.hpp"
#include "trainer/ranks/ranks.hpp"

namespace stoker::trainer {

struct RankOptions {
  std::optional<std::size_t> count;  // --ranks
  std::size_t rank = 0;              // of a process that rank 0 has started
  Seconds hang_timeout{60};
  LossListener service;  // of a submitted job
};

bool is_one_of_several_tasks();

// Refuses a job whose "rank" or "world_size" would leave some of the data to nobody.
Seat find_seat(const Json& document, const std::filesystem::path& job_file,
               const RankOptions& options);

// Starts the others, or meets them.
void enlist(Ranks& ranks, const Json& document, const std::filesystem::path& job_file,
            const RankOptions& options);

}  // namespace stoker::trainer
