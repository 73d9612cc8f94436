#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "cli/commands.hpp"
#include "cli/completion.hpp"
#include "cli/job_control.hpp"
#include "cli/repack.hpp"
#include "cli/stream_arguments.hpp"
#include "cli/user_units.hpp"
#include "common/error.hpp"
#include "common/os/process.hpp"
#include "common/protocol/local_ranks.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

void add_stream_options(CLI::App& command, StreamArguments& stream) {
  command.add_option("FILE_OR_JOB", stream.paths, "HDF5 files or globs, or a .json job file")
      ->required();
  command
      .add_option("--fields", stream.fields, "Datasets, with commas between [every numeric one]")
      ->delimiter(',')
      ->allow_extra_args(false);
  for (const auto& [key, help] : {std::pair{"batch_size", "Samples a batch [32]"},
                                  {"shuffle", "true, false, global or pooled [true]"},
                                  {"mixing", "Stretches that a pooled batch is drawn from [auto]"},
                                  {"memory", "The most that the stream takes [2GiB]"},
                                  {"workers", "Worker processes [auto]"},
                                  {"cpus", "Their cores, such as 2-5,8"},
                                  {"prefetch", "Batches kept ready [auto]"}}) {
    std::string flag = std::string("--") + key;
    std::ranges::replace(flag, '_', '-');
    command.add_option(flag, stream.keys[key], help)->type_name("VALUE");
  }
}

CLI::App* add_repack(CLI::App& app, RepackArguments& repack) {
  CLI::App* command = app.add_subcommand("repack", "Write an HDF5 copy laid out for training");
  command->add_option("FILE", repack.input, "An HDF5 file")->required();
  command->add_option("-o,--output", repack.output, "The copy")->type_name("FILE")->required();
  command->add_flag("--overwrite", repack.overwrite, "Replace a file of that name");
  CLI::Option* shuffle =
      command->add_flag("--shuffle", repack.shuffle, "Put the samples in a random order");
  command->add_option("--seed", repack.seed, "Fixes that order [0]")
      ->check(CLI::NonNegativeNumber)
      ->needs(shuffle);
  command
      ->add_option("--fields", repack.fields, "The datasets to shuffle, with commas between [all]")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->needs(shuffle);
  for (const auto& [key, help] : {std::pair{"memory", "The most that it takes [2GiB]"},
                                  {"workers", "Worker processes [auto]"},
                                  {"cpus", "Their cores, such as 2-5,8"}}) {
    command->add_option(std::string("--") + key, repack.keys[key], help)->type_name("VALUE");
  }
  return command;
}

// What the commands that talk to daemons are given.
struct ServiceArguments {
  ControlArguments control;
  SubmitArguments job;
  std::vector<std::string> changes;
  std::string action;
  bool follow = false;
  int exit_status = 0;
};

void add_service_commands(CLI::App& app, ServiceArguments& given) {
  ControlArguments& control = given.control;
  const auto add = [&](const std::string& name, const std::string& help) {
    CLI::App* command = app.add_subcommand(name, help)->group("Service");
    command->add_option("--socket", control.socket, "The daemon to ask [$STOKER_SOCKET]")
        ->type_name("PATH");
    return command;
  };
  const auto add_with_id = [&](const std::string& name, const std::string& help) {
    CLI::App* command = add(name, help);
    command->add_option("ID", control.label, "As \"stoker status\" shows it")->required();
    return command;
  };

  app.add_subcommand("service", "Install and start your systemd units, or uninstall them")
      ->group("Service")
      ->callback([&] {
        (given.action == "install" ? install_user_units : uninstall_user_units)(control.as_json);
      })
      ->add_option("ACTION", given.action)
      ->required()
      ->check(CLI::IsMember({"install", "uninstall"}));

  CLI::App* submit = add("submit", "Hand a job to the service");
  SubmitArguments& job = given.job;
  submit->add_option("JOB", job.job_file, "The job file")->required();
  CLI::Option* resume =
      submit->add_flag("--resume", job.resume, "Continue from the checkpoint in \"output\"");
  submit->add_flag("--overwrite", job.overwrite, "Replace the results in \"output\"")
      ->excludes(resume);
  submit->add_option("--max-restarts", job.max_restarts, "Of a trainer that dies or hangs [5]")
      ->check(CLI::NonNegativeNumber);
  submit->add_option("--hang-timeout", job.hang_timeout, "Seconds that a step may take [30]")
      ->check(CLI::PositiveNumber);
  submit->add_option("--ranks", job.ranks, "Train on so many GPUs, or groups of cores [1]")
      ->check(CLI::Range(1U, kMostLocalRanks).description(""));
  submit->add_flag("--now", job.now, "Never wait in the queue, and share what other jobs hold");
  submit->callback([&] { run_submit(job, control); });

  add("status", "Show jobs, streams and workers")->callback([&] {
    run_status(control.socket, control.as_json);
  });
  add("top", "Show them live")->callback([&] {
    control.as_json ? run_status(control.socket, true) : run_top(control.socket);
  });
  CLI::App* set = add_with_id("set", "Change a running stream, or those of a job");
  set->add_option("CHANGES", given.changes, "Of workers, prefetch or cpus")
      ->type_name("KEY=VALUE")
      ->required();
  set->callback([&] { run_set(control, given.changes); });
  for (const auto& [name, help] :
       {std::pair{"pause", "Checkpoint a job, and hold it still in memory"},
        {"resume", "Go on with a job that is paused, stopped or failed"},
        {"stop", "Checkpoint a job, and end its trainer"}}) {
    add_with_id(name, help)->callback([&control, method = name] { run_order(method, control); });
  }
  CLI::App* logs = add_with_id("logs", "Print what a job has said");
  logs->add_flag("-f,--follow", given.follow, "Go on until the job ends");
  logs->callback([&] { given.exit_status = run_logs(control, given.follow); });
  add_with_id("wait", "Wait for a job to end; fail unless it finishes")->callback([&] {
    run_wait(control);
  });
  add_with_id("remove", "Forget a job that has ended or is queued; its output is kept")
      ->callback([&] { run_remove(control); });
}

// The trainer parses these. Their flags are here for completion.
void add_trainer_commands(CLI::App& app) {
  const auto add = [&](const char* name, const char* help,
                       std::initializer_list<const char*> flags) {
    CLI::App* command = app.add_subcommand(name, help)->allow_extras();
    for (const char* flag : flags) command->add_flag(flag);
  };
  add("train", "Train the model of a job file",
      {"--resume", "--overwrite", "--ranks", "--hang-timeout"});
  add("check", "List all that is wrong with a job, without training",
      {"--resume", "--overwrite", "--ranks"});
  add("evaluate", "Score the model that a job has trained", {"--on"});
  add("predict", "Write what it predicts, as HDF5", {"--on", "--output", "--overwrite"});
}

void add_completion(CLI::App& app, std::string& shell) {
  CLI::App* completion =
      app.add_subcommand("completion", "Print a script for completion in a shell");
  completion->add_option("SHELL", shell)->required()->check(CLI::IsMember({"bash", "zsh", "fish"}));
  completion->callback([&] {
    std::vector<CommandWords> commands;
    for (const CLI::App* command : app.get_subcommands({})) {
      CommandWords& words =
          commands.emplace_back(CommandWords{command->get_name(), command->get_description()});
      for (const CLI::Option* option : command->get_options()) {
        for (const std::string& name : option->get_lnames()) words.flags.push_back("--" + name);
        words.takes_id |= option->get_name() == "ID";
      }
    }
    std::fputs(completion_script(shell, commands).c_str(), stdout);
  });
}

void add_examples(CLI::App& app) {
  app.footer("Example:\n  stoker bench train.h5");
  for (const std::string example :
       {"inspect 'data/*.h5' --preview samples.svg", "bench train.h5 --fields x,y --batch-size 128",
        "repack train.h5 -o fast.h5", "submit job.json", "status --json", "top",
        "set 3 workers=4 cpus=2-5", "pause 3", "resume 3", "stop 3", "logs -f 3", "wait 3",
        "remove 3", "service install", "doctor", "completion bash >> ~/.bash_completion"}) {
    app.get_subcommand(example.substr(0, example.find(' ')))
        ->footer("Example:\n  stoker " + example);
  }
}

void refuse_unknown_command(const CLI::App& app, const std::string& word) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  if (word.starts_with('-') || std::ranges::count(names, word) > 0) return;
  const auto nearest = nearest_name(word, names);
  throw SpecError("unknown command \"" + word + "\". " +
                  (nearest ? "Did you mean \"" + *nearest + "\"?"
                           : "The commands are " + format_names(names) + "."));
}

int run_command(int count, char** arguments) {
  const std::vector<std::string> words(arguments + 1, arguments + count);
  if (!words.empty() && words.front() == "train") {
    replace_process(sibling_program("stoker-trainer"), {words.begin() + 1, words.end()});
  }
  if (!words.empty() &&
      (words.front() == "check" || words.front() == "evaluate" || words.front() == "predict")) {
    std::vector<std::string> passed = words;
    passed.front().insert(0, "--");
    replace_process(sibling_program("stoker-trainer"), passed);
  }

  CLI::App app("Trains neural nets from HDF5 files far larger than memory.", "stoker");
  app.set_version_flag("--version", STOKER_VERSION);
  app.require_subcommand(1);
  StreamArguments stream;
  BenchLimits limits;
  ServiceArguments service;
  bool& as_json = service.control.as_json;

  add_trainer_commands(app);
  CLI::App* inspect = app.add_subcommand(
      "inspect", "List datasets, how each would be read, and keys that load them");
  add_stream_options(*inspect, stream);
  std::optional<std::string> preview;
  inspect->add_option("--preview", preview, "Draw a few samples into this .svg file")
      ->type_name("FILE");
  inspect->callback([&] { run_inspect(stream, preview, as_json); });

  CLI::App* bench =
      app.add_subcommand("bench", "Drain a stream; say how fast it is and what limits it");
  add_stream_options(*bench, stream);
  bench->add_option("--seconds", limits.seconds, "Stop after this long [5]")
      ->check(CLI::PositiveNumber);
  bench->add_option("--epochs", limits.epochs, "Stop after this many")->check(CLI::PositiveNumber);
  bench->callback([&] { run_bench(stream, limits, as_json); });

  RepackArguments copy;
  add_repack(app, copy)->callback([&] { run_repack(copy, as_json); });
  app.add_subcommand("doctor", "Say what this machine gives, and what to do about each lack")
      ->callback([&] { service.exit_status = run_doctor(as_json); });
  add_service_commands(app, service);

  app.add_flag("--json", as_json, "Report as JSON");
  for (CLI::App* command : app.get_subcommands({}))
    command->add_flag("--json", as_json, "Report as JSON");
  std::string shell;
  add_completion(app, shell);
  add_examples(app);

  if (!words.empty()) refuse_unknown_command(app, words.front());
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    throw SpecError(std::string(error.what()) + ". See stoker --help.");
  }
  for (const char* name : {"train", "check", "evaluate", "predict"}) {
    if (!app.got_subcommand(name)) continue;
    throw SpecError(fmt::format(R"(options go after "{0}". See stoker {0} --help.)", name));
  }
  return service.exit_status;
}

}  // namespace
}  // namespace stoker

int main(int count, char** arguments) {
  return stoker::run_program("stoker", [&] { return stoker::run_command(count, arguments); });
}
