#include "trainer/ranks/enlist.hpp"

#include <fmt/format.h>
#include <sys/resource.h>

#include <nlohmann/json.hpp>

#include "common/protocol/local_ranks.hpp"
#include "common/spec/ranks.hpp"
#include "common/text.hpp"
#include "trainer/job/job.hpp"

namespace stoker::trainer {
namespace {

// Only what every task of one launch has alike.
std::string launch_identity(const Launch& launch) {
  std::vector<const char*> names{"PMIX_NAMESPACE"};
  if (launch.launcher == "torchrun") names = {"TORCHELASTIC_RUN_ID", "MASTER_PORT"};
  if (launch.launcher == "srun") names = {"SLURM_JOB_ID", "SLURM_STEP_ID"};
  std::string identity;
  for (const char* name : names) {
    if (const char* value = std::getenv(name)) identity += fmt::format("{}={}\n", name, value);
  }
  return identity;
}

// What is wrong with these keys is for the job's parser to say.
std::optional<std::uint64_t> said_number(const Json& document, const char* key) {
  if (!document.is_object() || !document.contains("train")) return std::nullopt;
  const Json& train = document["train"];
  if (!train.is_object() || !train.contains(key) || !train[key].is_number()) return std::nullopt;
  return JsonValue(document, "").at("train").at(key).whole_number();
}

// Rank 0 has a link to each of the others, and NCCL may open more.
void allow_descriptors_for(std::size_t ranks) {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::min<rlim_t>(limit.rlim_max, limit.rlim_cur + 3 * ranks);
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

bool is_one_of_several_tasks() {
  const std::optional<Launch> launch = find_launch();
  return launch && (launch->tasks > 1U || launch->rank > 0U);
}

Seat find_seat(const Json& document, const std::filesystem::path& job_file,
               const RankOptions& options) {
  const auto said_rank = said_number(document, "rank");
  const auto said_count = said_number(document, "world_size");
  const std::optional<Launch> launch = find_launch();
  const bool is_a_task = is_one_of_several_tasks();
  const bool finds_rank = !said_rank && said_count > 1U;
  Seat seat;
  if (options.count > 1U || (options.count && is_a_task && said_count != 1U)) {
    if (is_a_task) {
      throw SpecError(
          fmt::format("--ranks starts the ranks itself, but this is one of several tasks under {}, "
                      "which are ranks already. Leave it out, or start one task.",
                      launch->launcher));
    }
    seat.count = *options.count;
  } else if (said_count == 1U || (!is_a_task && !finds_rank)) {
    return seat;
  } else if (launch) {
    if (!launch->rank || (!launch->tasks && !said_count)) {
      throw SpecError(fmt::format(
          R"({} doesn't say which task this is, or how many there are. Give their number in "world_size", or set RANK and WORLD_SIZE.)",
          launch->launcher));
    }
    seat = {*launch->rank, launch->tasks ? *launch->tasks : *said_count};
  }
  if (said_count.value_or(seat.count) != seat.count || seat.rank >= seat.count) {
    throw SpecError(fmt::format(
        R"({}: "world_size" is {}, but this run has {}. Start that many with --ranks or a launcher, or remove the key.)",
        job_file.string(), said_count.value_or(seat.count),
        counted(std::max(seat.count, seat.rank + 1), "rank")));
  }
  if (said_rank && seat.count > 1) {
    throw SpecError(fmt::format(
        R"({}: "rank" is {}, so all {} ranks would read the same share of the data. Remove the key.)",
        job_file.string(), *said_rank, seat.count));
  }
  return seat;
}

void enlist(Ranks& ranks, const Json& document, const std::filesystem::path& job_file,
            const RankOptions& options) {
  const Seat seat = find_seat(document, job_file, options);
  if (seat.count == 1) return;
  allow_descriptors_for(seat.count);
  const Seconds timeout = options.hang_timeout;
  if (options.count) {
    // The others only watch rank 0. If they killed it, the service would see a crash and no hang.
    const Seconds others_timeout = options.service ? kLongestRankTimeout : timeout;
    const std::vector<std::string> arguments{"--ranks",
                                             std::to_string(seat.count),
                                             "--hang-timeout",
                                             std::to_string(others_timeout.count()),
                                             "--",
                                             job_file};
    return ranks.join(seat, start_other_ranks(seat.count, arguments), timeout, options.service);
  }
  ranks.join(seat,
             meet_other_tasks({seat.rank, seat.count, output_of_job(document, job_file),
                               launch_identity(*find_launch()), 2 * timeout}),
             timeout);
  ranks.require_same(
      dump_json(document),
      R"(another job than rank 0, with the same "output". Give all tasks one job, or each its own "output" and a "world_size" of 1.)");
}

}  // namespace stoker::trainer
