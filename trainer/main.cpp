// stoker-trainer, which `stoker train` becomes.
#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "common/error.hpp"
#include "trainer/cpu/compute_threads.hpp"
#include "trainer/fit/outlet.hpp"
#include "trainer/fit/stop_signals.hpp"
#include "trainer/train_command.hpp"

namespace {

using stoker::trainer::EarlierRun;

int run(int argc, char** argv) {
  stoker::trainer::undo_openmp_binding();
  stoker::trainer::restart_with_short_spins(argv);
  stoker::trainer::reserve_standard_descriptors();
  stoker::trainer::catch_stop_signals();

  CLI::App app("Trains the Keras model of a job file, in the foreground.", "stoker train");
  std::string job_file;
  bool resume = false;
  bool overwrite = false;
  bool json = false;
  app.add_option("JOB", job_file, "The job file")->required();
  auto* resume_flag = app.add_flag(
      "--resume", resume, "Continue from the checkpoint in \"output\", or start if it has none");
  app.add_flag("--overwrite", overwrite, "Replace the results in \"output\"")
      ->excludes(resume_flag);
  app.add_flag("--json", json, "Print a report as JSON, and progress on standard error");
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    throw stoker::SpecError(fmt::format("{}. See `stoker train --help`.", error.what()));
  }
  const EarlierRun fresh = overwrite ? EarlierRun::kOverwrite : EarlierRun::kRefuse;
  stoker::trainer::train(job_file, resume ? EarlierRun::kResume : fresh, json);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  const int status = stoker::run_program("stoker", [&] { return run(argc, argv); });
  stoker::trainer::die_of_terminal_signal();
  return status;
}
