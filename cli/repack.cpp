#include "cli/repack.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <utility>

#include "cli/stream_arguments.hpp"
#include "client/link/progress_display.hpp"
#include "client/repack/repack.hpp"
#include "common/arithmetic.hpp"
#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

// A worker, the libraries and a few slabs.
constexpr std::uint64_t kLeastMemoryBytes = 32 * kMiB;

volatile std::sig_atomic_t caught_signal = 0;

// The first of these signals lets the work unwind. A second of its kind ends the process at once.
void catch_signals() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler == SIG_IGN) continue;  // as under nohup
    action.sa_handler = [](int number) { caught_signal = number; };
    action.sa_flags = SA_RESETHAND | SA_RESTART;
    sigaction(signal, &action, nullptr);
  }
}

RepackRequest request_from(const RepackArguments& arguments) {
  if (std::filesystem::path(arguments.input).extension().string().starts_with(".json"))
    throw SpecError(fmt::format("{}: a job file. Name the HDF5 file itself.", arguments.input));
  RepackRequest request{stream_spec_from({{arguments.input}, {}, arguments.keys}), arguments.output,
                        arguments.overwrite};
  if (request.source.memory_bytes < kLeastMemoryBytes) {
    throw SpecError(fmt::format(R"(--memory is {}, too little for a worker. Give "{}" or more.)",
                                format_bytes(request.source.memory_bytes),
                                format_bytes(kLeastMemoryBytes)));
  }
  if (arguments.shuffle) request.shuffle_seed = arguments.seed;
  request.fields = arguments.fields;
  return request;
}

std::string figures_of(double share, std::uint64_t bytes, Seconds elapsed) {
  const auto rate =
      static_cast<std::uint64_t>(share * static_cast<double>(bytes) / elapsed.count());
  return fmt::format(
      "{}% of {}, {}/s{}", static_cast<int>(100 * share), format_bytes(bytes), format_bytes(rate),
      share > 0 && share < 1 ? ", " + format_duration(elapsed * (1 / share - 1)) + " left" : "");
}

RepackResult repack_in_view(const RepackRequest& request, std::vector<std::string>& warnings) {
  ProgressDisplay display(STDERR_FILENO, Seconds(0.1));
  const Instant start = Clock::now();
  bool is_complete = false;
  const auto on_progress = [&](std::uint64_t done, std::uint64_t total) {
    if (caught_signal != 0) throw Error("interrupted");
    if (total == 0) return display.show_count("reading the file's contents", 0, 0);
    const Seconds elapsed = Clock::now() - start;
    const double share = static_cast<double>(done) / static_cast<double>(total);
    if (done < total && display.is_due())
      display.show("", share, figures_of(share, total, elapsed));
    if (done == total && !std::exchange(is_complete, true))
      display.say(figures_of(1, total, elapsed));
  };
  const auto on_warning = [&](const std::string& warning) {
    display.warn(warning);
    warnings.push_back(warning);
  };
  catch_signals();
  try {
    return repack(request, {on_progress, on_warning});
  } catch (const std::exception&) {
    display.clear_bar();
    if (caught_signal != 0) std::raise(caught_signal);  // so that a shell sees why we ended
    throw;
  }
}

}  // namespace

void run_repack(const RepackArguments& arguments, bool as_json) {
  const Instant start = Clock::now();
  std::vector<std::string> warnings;
  const RepackResult result = repack_in_view(request_from(arguments), warnings);
  const double seconds = Seconds(Clock::now() - start).count();
  if (as_json) {
    const Json report{{"output", result.output.string()},
                      {"input_bytes", result.input_bytes},
                      {"output_bytes", result.output_bytes},
                      {"datasets", result.datasets},
                      {"shuffled", result.shuffled},
                      {"seed", arguments.shuffle ? Json(arguments.seed) : Json()},
                      {"seconds", seconds},
                      {"warnings", warnings}};
    return fmt::print("{}\n", dump_json(report, 2));
  }
  fmt::print("wrote {}: {} dataset{}, {} from {}, in {:.1f} s\n", printable(arguments.output),
             format_count(result.datasets), result.datasets == 1 ? "" : "s",
             format_bytes(result.output_bytes), format_bytes(result.input_bytes), seconds);
  if (arguments.shuffle) {
    fmt::print("shuffled {} with seed {}\n", printable(format_names(result.shuffled)),
               arguments.seed);
  }
}

}  // namespace stoker
