#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "cli/commands.hpp"
#include "cli/repack.hpp"
#include "cli/stream_arguments.hpp"
#include "common/error.hpp"
#include "common/os/process.hpp"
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
  if (!words.empty() && (words.front() == "evaluate" || words.front() == "predict")) {
    std::vector<std::string> passed = words;
    passed.front().insert(0, "--");
    replace_process(sibling_program("stoker-trainer"), passed);
  }

  CLI::App app("Trains neural nets from HDF5 files far larger than memory.", "stoker");
  app.set_version_flag("--version", STOKER_VERSION);
  app.require_subcommand(1);
  StreamArguments stream;
  BenchLimits limits;
  std::string socket;
  bool as_json = false;

  app.add_subcommand("train", "Train the model of a job file");
  app.add_subcommand("evaluate", "Score the model that a job has trained");
  app.add_subcommand("predict", "Write what it predicts, as HDF5");
  CLI::App* inspect =
      app.add_subcommand("inspect", "List datasets and layouts, and how each would be read");
  add_stream_options(*inspect, stream);
  inspect->callback([&] { run_inspect(stream_spec_from(stream), as_json); });

  CLI::App* bench =
      app.add_subcommand("bench", "Drain a stream; say how fast it is and what limits it");
  add_stream_options(*bench, stream);
  bench->add_option("--seconds", limits.seconds, "Stop after this long [5]")
      ->check(CLI::PositiveNumber);
  bench->add_option("--epochs", limits.epochs, "Stop after this many")->check(CLI::PositiveNumber);
  bench->callback([&] { run_bench(stream_spec_from(stream), limits, as_json); });

  RepackArguments copy;
  CLI::App* repack = add_repack(app, copy)->callback([&] { run_repack(copy, as_json); });

  CLI::App* status = app.add_subcommand("status", "Show jobs, streams and workers");
  status->add_option("--socket", socket, "Ask this daemon alone")->type_name("PATH");
  status->callback([&] { run_status(socket, as_json); });

  for (CLI::App* command : {&app, inspect, bench, repack, status})
    command->add_flag("--json", as_json, "Report as JSON");

  if (!words.empty()) refuse_unknown_command(app, words.front());
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    throw SpecError(std::string(error.what()) + ". See stoker --help.");
  }
  for (const char* name : {"train", "evaluate", "predict"}) {
    if (!app.got_subcommand(name)) continue;
    throw SpecError(fmt::format(R"(options go after "{0}". See stoker {0} --help.)", name));
  }
  return 0;
}

}  // namespace
}  // namespace stoker

int main(int count, char** arguments) {
  return stoker::run_program("stoker", [&] { return stoker::run_command(count, arguments); });
}
