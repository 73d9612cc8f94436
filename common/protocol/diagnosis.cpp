#include "common/protocol/diagnosis.hpp"

#include <fmt/format.h>

namespace stoker {
namespace {

std::string workers_are(std::uint32_t count) {
  if (count <= 1) return "The worker is";
  return count == 2 ? "Both workers are" : fmt::format("All {} workers are", count);
}

std::string way_to_more_cores(const Circumstances& given) {
  if (given.workers >= given.most_workers && given.workers < given.cores)
    return R"(raise "memory" to make room for more)";
  if (given.are_workers_fixed && given.workers < given.cores) return R"(raise "workers")";
  return given.workers <= 1 ? "give the stream more cores" : "give them more cores";
}

std::string cause_in_python(const TimeUse& use, const Circumstances& given) {
  const std::string workers = workers_are(given.workers);
  const char* more_workers =
      given.are_workers_fixed ? R"(give it more workers, or "auto")" : "make each wait for less";
  if (use.are_workers_blocked())
    return fmt::format("{} in Python code that waits: {}.", workers, more_workers);
  const bool has_free_cores = given.are_workers_fixed && given.workers < given.cores;
  return fmt::format("{} busy in Python: make that code faster, or {}.", workers,
                     has_free_cores ? more_workers : "give it more cores");
}

// Many file systems serve only a dozen reads at a time, which short reads make look like a thin
// link.
std::string cause_on_network(const TimeUse& use, const Circumstances& given) {
  const DistantUse& distant = use.distant;
  const double reads_per_second = static_cast<double>(distant.reads) / use.elapsed.count();
  const double bytes_per_second = static_cast<double>(distant.bytes) / use.elapsed.count();
  const std::uint64_t read_bytes = distant.bytes / distant.reads;
  const std::string rate = fmt::format("{:.3g} MB/s", bytes_per_second / 1e6);
  const std::string latency = distant.latency < Seconds(0.1)
                                  ? fmt::format("{:.3g} ms", 1e3 * distant.latency.count())
                                  : fmt::format("{:.2f} s", distant.latency.count());
  const char* keep = distant.has_cache
                         ? R"(later epochs come from "cache_dir", as far as "cache_size" goes)"
                         : R"(set "cache_dir" to a local disk for later epochs)";
  // A row that is cut into slices has at least so much in each.
  const bool is_short = distant.is_read_by_row && read_bytes < 64'000;
  // Even the first reads may have queued, behind those of other streams.
  if (distant.latency > Seconds(0.25)) {
    return fmt::format(
        "The storage takes {} or more over a read, and gives {}. Unless that is its latency, its "
        "bandwidth is used up; {}.",
        latency, rate, keep);
  }
  if (!distant.is_saturated()) {
    return fmt::format(
        R"(The storage's latency of {} holds it to {}, as too few reads are in flight: {}raise "prefetch", "workers" or "memory"; {}.)",
        latency, rate, is_short ? R"(set "shuffle" to "pooled" for longer ones, or )" : "", keep);
  }
  if (is_short && reads_per_second * distant.latency.count() < 100 && bytes_per_second < 100e6) {
    return fmt::format(
        R"(The storage answers only {:.0f} reads a second, at a latency of {}. Unless {} is all its bandwidth, set "shuffle" to "pooled" for longer ones; {}.)",
        reads_per_second, latency, rate, keep);
  }
  std::string fewer;
  if (given.decodes_per_byte >= 1.5) {
    fewer = fmt::format(
        R"({:.1f} bytes are read for each one delivered, so raise "memory" or run "stoker repack"; )",
        given.decodes_per_byte);
  } else if (is_short) {
    fewer = R"(if its link is faster, set "shuffle" to "pooled" for fewer requests; )";
  }
  return fmt::format("The storage's bandwidth is used up at {}: {}{}.", rate, fewer, keep);
}

std::string cause_of_waiting(const TimeUse& use, const Circumstances& given) {
  using enum Activity;
  const std::string workers = workers_are(given.workers);
  if (use.in(kPython) > Seconds{} && use.in(kStarting) > 0.5 * given.workers * use.consumer_waiting)
    return "The workers were starting Python and loading your objects, as a loop began.";
  // One worker can fill a link.
  const bool is_link_full = use.distant.is_saturated() && use.waits_for_disk();
  if (use.busy() < use.in(kIdle) && !is_link_full) {
    return workers +
           R"( idle most of the time: raise "prefetch" or "batch_size", or free the workers' cores.)";
  }
  if (use.is_mostly_python()) return cause_in_python(use, given);
  const bool repeats = given.decodes_per_byte >= 1.5;
  const std::string fewer_repeats = fmt::format(
      R"(, {:.1f} bytes for each one delivered: raise "memory", lower "mixing", or run "stoker repack".)",
      given.decodes_per_byte);
  if (use.waits_for_disk()) {
    if (use.distant.reads > 0) return cause_on_network(use, given);
    if (repeats) return workers + " waiting for the disk" + fewer_repeats;
    return fmt::format(R"({} waiting for the disk: move the files to a faster one{}.)", workers,
                       given.are_workers_fixed ? R"(, or set "workers" to "auto")"
                                               : R"(, or raise "memory" until the data fits)");
  }
  const std::string more = way_to_more_cores(given);
  if (use.decoding() < use.in(kComputing)) {
    return fmt::format("{} busy copying and converting: {}.", workers, more);
  }
  const char* task = "decompressing";
  if (use.in(kInflating) > use.decoding() / 2) task = "inflating gzip";
  if (use.in(kInLibrary) > use.decoding() / 2) task = "reading through libhdf5";
  if (repeats) return fmt::format("{} busy {}{}", workers, task, fewer_repeats);
  return fmt::format(R"({} busy {}: {}, or make a faster copy with "stoker repack".)", workers,
                     task, more);
}

}  // namespace

Circumstances Circumstances::of(const StreamStatus& stream, double decodes_per_byte) {
  return {.workers = static_cast<std::uint32_t>(stream.workers.size()),
          .cores = stream.cores_for_workers,
          .most_workers = stream.most_workers,
          .are_workers_fixed = !stream.are_workers_auto,
          .decodes_per_byte = decodes_per_byte};
}

std::string verdict_on(const TimeUse& use, const Circumstances& given, std::string_view consumer) {
  if (use.is_held_up_by_transform()) {
    return fmt::format(
        R"({} spent {:.0f}% of the time in the Python of "transform". Give that work to the workers, as "map" or "map_batch".)",
        consumer, 100 * use.transforming_share());
  }
  return fmt::format("{} waited for data {:.0f}% of the time. {}", consumer,
                     100 * use.waiting_share(),
                     use.bottleneck() == Bottleneck::kConsumer
                         ? "The data keeps up, so more workers would not help."
                         : cause_of_waiting(use, given));
}

}  // namespace stoker
