// stoker-trainer, which `stoker train` becomes. With --check, --evaluate or --predict first, it is
// those.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "client/link/outlet.hpp"
#include "common/error.hpp"
#include "common/protocol/findings.hpp"
#include "common/protocol/local_ranks.hpp"
#include "trainer/cpu/compute_threads.hpp"
#include "trainer/findings.hpp"
#include "trainer/fit/stop_signals.hpp"
#include "trainer/inference_commands.hpp"
#include "trainer/train_command.hpp"

namespace {

using stoker::trainer::EarlierRun;
using stoker::trainer::Ranks;
using Words = std::vector<std::string>;

// False if it has printed help.
bool parse(CLI::App& app, Words words) {
  std::ranges::reverse(words);  // as CLI11 wants them
  try {
    app.parse(words);
    return true;
  } catch (const CLI::Success& help) {
    app.exit(help);
    return false;
  } catch (const CLI::ParseError& error) {
    throw stoker::SpecError(fmt::format("{}. See `{} --help`.", error.what(), app.get_name()));
  }
}

struct JobArguments {
  explicit JobArguments(CLI::App& app, const std::string& json_help) {
    app.add_option("JOB", file, "The job file")->required();
    auto* resume_flag = app.add_flag(
        "--resume", resume, "Continue from the checkpoint in \"output\", or start if it has none");
    app.add_flag("--overwrite", overwrite, "Replace the results in \"output\"")
        ->excludes(resume_flag);
    app.add_option("--ranks", ranks, "Train one model on so many GPUs, or groups of cores")
        ->type_name("N")
        ->check(CLI::Range(1U, stoker::kMostLocalRanks).description(""));
    app.add_flag("--json", json, json_help);
  }

  EarlierRun earlier() const {
    if (resume) return EarlierRun::kResume;
    return overwrite ? EarlierRun::kOverwrite : EarlierRun::kRefuse;
  }

  stoker::trainer::TrainArguments parsed() const {
    stoker::trainer::TrainArguments arguments{file, earlier(), json};
    if (ranks > 0) arguments.ranks.count = ranks;
    return arguments;
  }

  std::string file;
  std::size_t ranks = 0;
  bool resume = false;
  bool overwrite = false;
  bool json = false;
};

int run_train(const Words& words, Ranks& ranks) {
  CLI::App app("Trains the Keras model of a job file, in the foreground.", "stoker train");
  JobArguments job(app, "Print a report as JSON, and progress on standard error");
  app.footer("Example:\n  stoker train job.json --resume");
  std::string service_directory;  // for stokerd
  app.add_option("--service", service_directory)->group("");
  stoker::trainer::QueueErrand errand;
  app.add_flag("--size", errand.only_sizes)->group("")->needs("--service");
  app.add_option("--try", errand.trial_bytes)->group("")->needs("--service");
  std::size_t rank = 0;  // for rank 0, which starts the others
  app.add_option("--rank", rank)->group("")->needs("--ranks");
  double timeout = stoker::trainer::RankOptions().hang_timeout.count();
  app.add_option("--hang-timeout", timeout, "Seconds that a rank may keep the others waiting [60]")
      ->type_name("SECONDS")
      ->check(CLI::Range(1.0, stoker::kLongestRankTimeout.count()).description(""));
  if (!parse(app, words)) return 0;
  stoker::trainer::TrainArguments arguments = job.parsed();
  arguments.ranks.rank = rank;
  arguments.ranks.hang_timeout = stoker::Seconds(timeout);
  if (service_directory.empty()) return stoker::trainer::train(arguments, ranks);
  return stoker::trainer::train_for_service(arguments, ranks, service_directory, errand);
}

int run_check(const Words& words) {
  CLI::App app("Does all that train would before its first step, and lists what is wrong.",
               "stoker check");
  JobArguments job(app, "Report as JSON");
  app.footer("Example:\n  stoker check job.json");
  return parse(app, words) ? stoker::trainer::check_job(job.parsed()) : 0;
}

void add_inference_options(CLI::App& app, stoker::trainer::InferenceArguments& arguments) {
  const auto not_empty = [](const std::string& text) { return text.empty() ? "is empty" : ""; };
  app.add_option("JOB", arguments.job_file, "The job file")->type_name("TEXT")->required();
  app.add_option("--on", arguments.on, "The data [test if the job has one, else validation]")
      ->type_name("validation|test|FILE")
      ->check(not_empty);
  app.add_flag("--json", arguments.json, "Report as JSON");
}

void run_evaluate(const Words& words) {
  CLI::App app("Scores the model that a job has trained.", "stoker evaluate");
  stoker::trainer::InferenceArguments arguments;
  add_inference_options(app, arguments);
  app.footer("Example:\n  stoker evaluate job.json --on test");
  if (parse(app, words)) stoker::trainer::evaluate(arguments);
}

void run_predict(const Words& words, Ranks& ranks) {
  CLI::App app("Writes what the model that a job has trained predicts, as HDF5.", "stoker predict");
  stoker::trainer::InferenceArguments arguments;
  std::string file;
  bool overwrite = false;
  add_inference_options(app, arguments);
  app.add_option("-o,--output", file, "The predictions")->type_name("FILE")->required();
  app.add_flag("--overwrite", overwrite, "Replace a file of that name");
  app.footer("Example:\n  stoker predict job.json --on new.h5 -o predictions.h5");
  if (!parse(app, words)) return;
  if (file.empty()) throw stoker::SpecError("-o is empty. Name a file.");
  stoker::trainer::predict(arguments, file, overwrite, ranks);
}

// All ranks end alike. A negative status stands for a signal.
int part_from(Ranks& ranks, int status) {
  status = ranks.part(status);
  if (status < 0) stoker::trainer::die_of_signal(-status);
  return status;
}

int run(int argc, char** argv, Ranks& ranks) {
  stoker::trainer::undo_openmp_binding();
  stoker::trainer::restart_with_short_spins(argv);
  stoker::reserve_standard_descriptors();
  stoker::trainer::catch_stop_signals();

  const Words words(argv + 1, argv + argc);
  const std::string command = words.empty() ? "" : words.front();
  try {
    if (command == "--evaluate") {
      run_evaluate({words.begin() + 1, words.end()});
    } else if (command == "--predict") {
      run_predict({words.begin() + 1, words.end()}, ranks);
    } else if (command == "--check") {
      return run_check({words.begin() + 1, words.end()});
    } else if (command == stoker::kFindingsFlag) {
      stoker::trainer::send_trainer_findings();
    } else {
      return run_train(words, ranks);
    }
  } catch (const stoker::trainer::Interrupted&) {
    // So that neither a shell nor a scheduler takes it for finished.
    part_from(ranks, -stoker::trainer::caught_stop_signal());
    throw;
  } catch (const std::exception& failure) {
    if (!ranks.hand_over(failure)) throw;
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  Ranks ranks;
  const int status =
      part_from(ranks, stoker::run_program("stoker", [&] { return run(argc, argv, ranks); }));
  stoker::trainer::die_of_terminal_signal();
  return status;
}
