#include "common/spec/ranks.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdlib>
#include <cstring>

#include "common/arithmetic.hpp"
#include "common/error.hpp"
#include "common/os/cpus.hpp"

namespace stoker {
namespace {

struct Launcher {
  const char* name;
  const char* rank_variable;
  const char* size_variable;
};

// The innermost first: any of them may run under srun. SLURM_NTASKS won't do, since a bare sbatch
// script has it too, with only one process.
constexpr std::array kLaunchers{
    Launcher{"Horovod", "HOROVOD_RANK", "HOROVOD_SIZE"},
    Launcher{"Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    Launcher{"MVAPICH", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
    Launcher{"MPICH or Intel MPI", "PMI_RANK", "PMI_SIZE"},
    Launcher{"jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"},
    Launcher{"Flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE"},
    Launcher{"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
};

// These don't say how many tasks there are.
constexpr std::array kUncountedLaunchers{
    std::pair{"Cray PALS", "PALS_RANKID"},
    std::pair{"aprun", "ALPS_APP_PE"},
    std::pair{"PMIx", "PMIX_RANK"},
    std::pair{"PMI", "PMI_RANK"},
};

std::optional<std::uint32_t> number_in(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return std::nullopt;
  std::uint32_t number = 0;
  const auto [end, status] = std::from_chars(text, text + std::strlen(text), number);
  return status == std::errc{} && *end == '\0' ? std::optional(number) : std::nullopt;
}

// torchrun's variables are also those of accelerate, DeepSpeed and Kubeflow. Lightning sets no
// RANK.
std::optional<Launch> find_pytorch_launch() {
  const auto tasks = number_in("WORLD_SIZE");
  if (!tasks) return std::nullopt;
  if (const auto rank = number_in("RANK")) return Launch{"torchrun", rank, tasks};
  const auto local = number_in("LOCAL_RANK");
  const auto node = number_in("NODE_RANK");
  if (!local || !node) return std::nullopt;
  const auto on_node = *node == 0 ? std::optional(0U) : number_in("LOCAL_WORLD_SIZE");
  return Launch{"Lightning", on_node ? std::optional(*node * *on_node + *local) : std::nullopt,
                tasks};
}

void find_ranks(StreamSpec& spec, const std::optional<Launch>& launch) {
  if (!launch) {
    if (spec.rank || spec.world_size.value_or(1) == 1) return;
    throw SpecError(R"("rank" is "auto", but no launcher says what it is. Give its number.)");
  }
  if (!spec.rank) spec.rank = launch->rank;
  if (!spec.world_size) spec.world_size = launch->tasks;
  if (spec.rank && (spec.world_size || launch->rank == 0U)) return;
  throw SpecError(fmt::format(R"("{}" is "auto", but {} doesn't say what it is. Give its number.)",
                              spec.rank ? "world_size" : "rank", launch->launcher));
}

}  // namespace

std::optional<Launch> find_launch() {
  if (auto launch = find_pytorch_launch()) return launch;
  for (const Launcher& launcher : kLaunchers) {
    const auto rank = number_in(launcher.rank_variable);
    const auto tasks = number_in(launcher.size_variable);
    if (rank && tasks) return Launch{launcher.name, rank, tasks};
  }
  for (const auto& [name, variable] : kUncountedLaunchers) {
    if (const auto rank = number_in(variable)) return Launch{name, rank, std::nullopt};
  }
  return std::nullopt;
}

void resolve_ranks(StreamSpec& spec, const std::optional<Launch>& launch) {
  if (spec.finds_ranks) {
    find_ranks(spec, launch);
  } else if (!spec.world_size && launch && (launch->tasks > 1U || launch->rank > 0U)) {
    throw SpecError(fmt::format(
        R"(this is one of {} tasks under {}, and each would read all the data. Set "rank" and "world_size" to "auto" to share it out, or "world_size" to 1.)",
        launch->tasks ? std::to_string(*launch->tasks) : "several", launch->launcher));
  } else if (!spec.rank && spec.world_size > 1) {
    throw SpecError(
        R"("world_size" is above 1, but "rank" is missing. Give its number, or "auto".)");
  }
  spec.finds_ranks = false;
  spec.rank = spec.rank.value_or(0);
  spec.world_size = spec.world_size.value_or(1);
  if (*spec.rank < *spec.world_size) return;
  throw SpecError(fmt::format(
      R"("rank" is {}, but "world_size" is {}. Ranks count from 0 to one less than that.)",
      *spec.rank, *spec.world_size));
}

LocalRank local_rank() {
  const auto rank = number_in("LOCAL_RANK");
  const auto size = number_in("LOCAL_WORLD_SIZE");
  if (!rank || !size || *rank >= *size) return {};
  return local_rank(*rank, *size, allowed_cpus().size(), cpus_of_process(getppid()).size());
}

LocalRank local_rank(std::uint32_t rank, std::uint32_t ranks, std::size_t cores,
                     std::size_t launchers_cores) {
  const std::size_t parts = std::max<std::size_t>(launchers_cores / cores, 1);
  const auto sharing = static_cast<std::uint32_t>(divide_up(ranks, parts));
  return {rank % sharing, sharing, ranks};
}

}  // namespace stoker
