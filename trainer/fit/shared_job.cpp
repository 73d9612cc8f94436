#include "trainer/fit/shared_job.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "common/arithmetic.hpp"
#include "common/text.hpp"
#include "trainer/results/checkpoint.hpp"

namespace stoker::trainer {

void fit_batch_to_run(Job& job, const OutputDirectory& output, std::size_t ranks) {
  const std::vector<std::filesystem::path> checkpoints = output.checkpoints_to_resume();
  if (checkpoints.empty()) return;
  const auto [total, asked] = batch_in_checkpoint(checkpoints.front());
  // Any other "batch_size" is refused as a change, unless it comes to the same.
  if (job.train.batch_size != asked || total == asked * ranks) return;
  if (total % ranks != 0) {
    throw SpecError(fmt::format(
        "{}: this run takes {} in a step, which {} ranks can't share equally. Resume it on a "
        "number that divides that, or start again with --overwrite.",
        checkpoints.front().string(), counted(total, "sample"), ranks));
  }
  job.asked_batch_size = std::exchange(job.train.batch_size, total / ranks);
  for (auto* scored : {&job.validation, &job.test}) {
    if (*scored) (*scored)->batch_size = divide_up((*scored)->batch_size * (total / asked), ranks);
  }
}

void send_job(Ranks& ranks, const Job& job, const Json& document) {
  if (!ranks.are_several()) return;
  ranks.take_leaders(dump_json(document));
  ranks.take_leaders(dump_json(job.model.description()));
  ranks.take_leaders(std::to_string(static_cast<int>(job.edition)));
  for (const auto& spec : {std::optional(job.train), job.validation, job.test}) {
    if (spec) ranks.take_leaders(std::to_string(spec->batch_size));
  }
}

Job receive_job(Ranks& ranks, const std::filesystem::path& job_file) {
  const Json document = parse_json_text(ranks.take_leaders(""), job_file);
  const KeptModel model{.description = ranks.take_leaders("")};
  Job job =
      parse_job(document, job_file, model, static_cast<Edition>(std::stoi(ranks.take_leaders(""))));
  job.train.batch_size = std::stoull(ranks.take_leaders(""));
  for (auto* scored : {&job.validation, &job.test}) {
    if (*scored) (*scored)->batch_size = std::stoull(ranks.take_leaders(""));
  }
  return job;
}

}  // namespace stoker::trainer
