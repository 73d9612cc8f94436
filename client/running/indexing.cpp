#include "client/running/indexing.hpp"

#include <algorithm>
#include <array>

#include "client/running/memos.hpp"
#include "client/running/shared_record.hpp"
#include "common/arithmetic.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kDistantDatasetsInShare = 2;

bool is_worth_keeping(const Survey& survey) {
  return survey.can_be_remembered &&
         (survey.indexed_chunks > kChunksIndexedTogether || survey.indexed_datasets > 64);
}

bool recall_index(Crew& crew, const Survey& survey) {
  return is_worth_keeping(survey) && recall(crew, "index");
}

void index_anew(Crew& crew, const Survey& survey, std::uint32_t workers) {
  const std::uint64_t most_parts = std::min(4 * workers, Board::kEntries);
  const std::uint64_t parts =
      std::max(divide_up(survey.indexed_chunks, kChunksIndexedTogether),
               divide_up(survey.indexed_datasets, survey.is_distant ? kDistantDatasetsInShare : 8));
  crew.run(WorkKind::kIndex, std::min(parts, most_parts));
  crew.run(WorkKind::kCheckIndex,
           std::min({survey.indexed_datasets, survey.indexed_chunks / kChunksIndexedTogether,
                     most_parts}));
  if (!crew.control().is_index_distrusted) {
    if (is_worth_keeping(survey)) remember(crew, "index");
    return;
  }
  crew.warnings.emplace_back(
      "libhdf5 disagrees with the index of a dataset's chunks, so that is read through libhdf5, "
      "more slowly. \"stoker repack\" makes a copy that needs no index.");
}

// Only the check refuses unwritten rows as a stream opens, and each stream takes other rows.
void take_from_sharer_or(Crew& crew, std::uint64_t room_bytes, const std::function<void()>& build) {
  const Mapping index(crew.segment(kIndexSegment));
  work_out_once(crew, "index", "indexing the chunks", index.bytes(), room_bytes, [&] {
    build();
    using Entry = std::array<std::byte, kIndexBytesPerChunk>;
    return !crew.control().is_index_distrusted &&
           std::ranges::count(index.as<Entry>(), Entry{}) == 0;
  });
}

}  // namespace

std::uint32_t workers_for_distant_shares(std::uint64_t shares, std::uint64_t memory_bytes) {
  // Starting one more would then take about as long as it saves.
  constexpr std::uint64_t kMostOpeners = 48;
  constexpr std::uint64_t kBytesForEach = 16 * kMiB;
  return std::min({shares, memory_bytes / kBytesForEach, kMostOpeners});
}

void build_index(Crew& crew, const Survey& survey, std::uint32_t workers,
                 std::uint64_t room_bytes) {
  take_from_sharer_or(crew, room_bytes, [&] {
    if (!recall_index(crew, survey)) index_anew(crew, survey, workers);
  });
}

bool build_index_apart(Crew& crew, const Survey& survey, const Plan& plan,
                       std::uint64_t room_bytes) {
  // What the pools will take, or what the survey had, since many small files need few pools.
  const std::uint64_t memory_bytes = std::max(plan.memory_bytes, crew.sharing.memory_bytes() / 2);
  const std::uint32_t workers =
      workers_for_distant_shares(survey.indexed_datasets / kDistantDatasetsInShare, memory_bytes);
  if (!survey.is_distant || workers <= plan.workers) return false;
  take_from_sharer_or(crew, room_bytes, [&] {
    if (is_worth_keeping(survey)) crew.start(1, "opening");
    if (recall_index(crew, survey)) return;
    crew.start(workers, "opening");
    index_anew(crew, survey, workers);
    crew.start(0, "opening");
  });
  return true;
}

}  // namespace stoker
