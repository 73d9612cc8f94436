#include "cli/repack.hpp"

#include <fmt/core.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "cli/progress_bar.hpp"
#include "cli/stream_arguments.hpp"
#include "client/repack.hpp"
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

RepackResult repack_in_view(const RepackRequest& request, std::vector<std::string>& warnings) {
  ProgressBar bar;
  const auto on_progress = [&](std::uint64_t done, std::uint64_t total) {
    if (caught_signal != 0) throw Error("interrupted");
    bar.update(done, total);
  };
  const auto on_warning = [&](const std::string& warning) {
    bar.erase();
    fmt::print(stderr, "stoker: warning: {}\n", printable(warning));
    warnings.push_back(warning);
  };
  catch_signals();
  try {
    return repack(request, {on_progress, on_warning});
  } catch (const std::exception&) {
    bar.erase();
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
