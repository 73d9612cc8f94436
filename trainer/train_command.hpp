// `stoker train` and `stoker check`, and a submitted job's trainer. Each returns its exit status.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "trainer/ranks/enlist.hpp"
#include "trainer/results/output_directory.hpp"

namespace stoker::trainer {

struct TrainArguments {
  std::filesystem::path job_file;
  EarlierRun earlier;
  bool json;
  RankOptions ranks;
};

// A run that was cut short prints its report, and throws Interrupted.
int train(const TrainArguments& arguments, Ranks& ranks);

// All that train() does up to its first step, without writing. It prints all that is wrong.
int check_job(const TrainArguments& arguments);

// What the service's queue may ask for in place of training. Either ends with the job's needs.
struct QueueErrand {
  bool only_sizes = false;
  std::optional<std::uint64_t> trial_bytes;
};

// `directory` is the job's own in the service.
int train_for_service(const TrainArguments& arguments, Ranks& ranks,
                      const std::filesystem::path& directory, const QueueErrand& errand);

}  // namespace stoker::trainer
