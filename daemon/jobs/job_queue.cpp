#include "daemon/jobs/job_queue.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <ranges>
#include <utility>

#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

template <typename List>
bool has_any_of(const List& some, const List& others) {
  return std::ranges::find_first_of(some, others) != some.end();
}

// Who holds what.
class Holdings {
 public:
  explicit Holdings(const Capacity& capacity) : capacity_(capacity) {}

  void set(std::uint64_t id, Share share) { shares_[id] = std::move(share); }

  // With the GPUs that the fewest jobs have.
  Share share_for(const Demand& demand) const {
    Share share = demand.most;
    std::ranges::stable_sort(share.gpus, {}, [&](const auto& gpu) { return users_of(gpu); });
    share.gpus.resize(demand.gpu_count);
    return share;
  }

  // Empty if it fits.
  std::string lack_of(const Demand& demand) const {
    const Share& most = demand.most;
    const auto is_free = [&](const std::string& gpu) { return users_of(gpu) == 0; };
    if (std::cmp_less(std::ranges::count_if(most.gpus, is_free), demand.gpu_count)) {
      return (demand.gpu_count == 1 ? "a GPU" : counted(demand.gpu_count, "GPU")) +
             held_by([&](const Share& other) { return has_any_of(other.gpus, most.gpus); });
    }
    if (const std::string cores = lack_of_cores(most); !cores.empty()) return cores;
    const std::uint64_t bytes = std::min(most.memory_bytes, capacity_.memory_bytes);
    if (bytes <= left_of(capacity_.memory_bytes, &Share::memory_bytes)) return "";
    return format_bytes(bytes) + " of memory" + held_by([](const Share&) { return true; });
  }

  std::string lack_of_cores(const Share& wanted) const {
    const auto is_in_the_way = [&](const Share& other) {
      return !other.is_idle && has_any_of(other.cpus, wanted.cpus);
    };
    if (std::ranges::any_of(shares_ | std::views::values, is_in_the_way))
      return "the cores that it names" + held_by(is_in_the_way);
    const auto busy_cores = [](const Share& other) { return other.is_idle ? 0 : other.cores; };
    const std::uint64_t cores = std::min(wanted.cores, capacity_.cores);
    if (cores <= left_of(capacity_.cores, busy_cores)) return "";
    return counted(cores, "core") +
           held_by([&](const Share& other) { return busy_cores(other) > 0; });
  }

 private:
  std::ptrdiff_t users_of(const std::string& gpu) const {
    return std::ranges::count_if(shares_ | std::views::values, [&](const Share& share) {
      return std::ranges::count(share.gpus, gpu) > 0;
    });
  }

  std::uint64_t left_of(std::uint64_t all, auto amount) const {
    for (const Share& share : shares_ | std::views::values)
      all -= std::min<std::uint64_t>(all, std::invoke(amount, share));
    return all;
  }

  std::string held_by(const std::function<bool(const Share&)>& holds) const {
    std::vector<std::string> jobs;
    for (const auto& [id, share] : shares_) {
      if (holds(share)) jobs.push_back(fmt::format("{}{}", id, share.is_idle ? " (paused)" : ""));
    }
    return fmt::format(", held by job{} {}", jobs.size() == 1 ? "" : "s", fmt::join(jobs, ", "));
  }

  Capacity capacity_;
  std::map<std::uint64_t, Share> shares_;
};

}  // namespace

Demand Demand::of(const JobNeeds& needs, std::uint32_t ranks) {
  Demand demand{
      {.cores = needs.cpus.empty() ? std::uint64_t{needs.cores} * ranks : needs.cpus.size(),
       .cpus = needs.cpus,
       .memory_bytes =
           std::min(needs.memory_bytes, std::numeric_limits<std::uint64_t>::max() / ranks) *
           ranks}};
  if (needs.gpus.empty()) return demand;
  const std::size_t first = needs.gpu_number.value_or(0);
  if (first + ranks > needs.gpus.size()) {
    throw Error(fmt::format(
        R"(the job needs {}{}, and sees {}. Check --ranks, "device" and CUDA_VISIBLE_DEVICES.)",
        counted(ranks, "GPU"), first > 0 ? fmt::format(R"( from "cuda:{}" on)", first) : "",
        needs.gpus.size()));
  }
  const std::size_t end = needs.gpu_number ? first + ranks : needs.gpus.size();
  for (std::size_t gpu = first; gpu < end; ++gpu) demand.most.gpus.push_back(needs.gpus[gpu].uuid);
  demand.gpu_count = ranks;
  return demand;
}

bool Demand::is_met_by_gpus_of(const Share& share) const {
  return share.gpus.size() == gpu_count && std::ranges::all_of(share.gpus, [&](const auto& gpu) {
           return std::ranges::count(most.gpus, gpu) > 0;
         });
}

std::vector<Ruling> rule_on_queue(const Capacity& capacity, std::vector<Contender> contenders) {
  Holdings holdings(capacity);
  for (const Contender& job : contenders) {
    if (job.share != nullptr) holdings.set(job.id, *job.share);
  }
  std::erase_if(contenders, [](const Contender& job) {
    return !job.wants_to_run || (job.share != nullptr && !job.share->is_idle);
  });
  // A trainer that was paused goes first, or it might wait behind a job that waits for its GPU.
  std::ranges::sort(contenders, {}, [](const Contender& job) {
    return std::tuple(!job.jumps_queue, job.share == nullptr, job.ticket, job.id);
  });

  std::vector<Ruling> rulings;
  const Contender* ahead = nullptr;
  std::uint64_t places = 0;
  for (const Contender& job : contenders) {
    Ruling& ruling = rulings.emplace_back(Ruling{job.id});
    if (ahead != nullptr) {
      ruling.waits_for = fmt::format("job {}, which is ahead of it", ahead->id);
    } else if (job.share != nullptr || job.demand != nullptr) {
      if (!job.jumps_queue) {
        ruling.waits_for = job.share != nullptr ? holdings.lack_of_cores(*job.share)
                                                : holdings.lack_of(*job.demand);
      }
      if (ruling.waits_for.empty()) {
        ruling.share = job.share != nullptr ? *job.share : holdings.share_for(*job.demand);
        ruling.share->is_idle = false;
        holdings.set(job.id, *ruling.share);
        continue;
      }
    }
    if (job.jumps_queue) continue;
    ahead = &job;
    ++places;
    if (!ruling.waits_for.empty()) ruling.place = places;
  }
  return rulings;
}

}  // namespace stoker
