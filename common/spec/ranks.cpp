#include "common/spec/ranks.hpp"

#include <fmt/core.h>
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

// The innermost first: torchrun may run under srun. SLURM_NTASKS won't do, since a bare sbatch
// script has it too, with only one process.
constexpr std::array kLaunchers{
    Launcher{"torchrun", "RANK", "WORLD_SIZE"},
    Launcher{"Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    Launcher{"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
};

std::optional<std::uint32_t> number_in(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return std::nullopt;
  std::uint32_t number = 0;
  const auto [end, status] = std::from_chars(text, text + std::strlen(text), number);
  return status == std::errc{} && *end == '\0' ? std::optional(number) : std::nullopt;
}

const Launcher* find_launcher() {
  for (const Launcher& launcher : kLaunchers) {
    if (number_in(launcher.rank_variable) && number_in(launcher.size_variable)) return &launcher;
  }
  return nullptr;
}

}  // namespace

void resolve_ranks(StreamSpec& spec) {
  const Launcher* launcher = find_launcher();
  const std::uint32_t tasks = launcher == nullptr ? 1 : *number_in(launcher->size_variable);
  if (spec.finds_ranks) {
    if (!spec.rank) spec.rank = launcher == nullptr ? 0 : *number_in(launcher->rank_variable);
    if (!spec.world_size) spec.world_size = tasks;
    if (launcher == nullptr && *spec.world_size > 1) {
      throw SpecError(R"("rank" is "auto", but no launcher says what it is. Give its number.)");
    }
  } else if (!spec.world_size && tasks > 1) {
    throw SpecError(fmt::format(
        R"(this is one of {} tasks under {}, and each would read all the data. Set "rank" and "world_size" to "auto" to share it out, or "world_size" to 1.)",
        tasks, launcher->name));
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
