#include "common/shm/work.hpp"

#include <fmt/format.h>

namespace stoker {

std::string describe_work(const Work& work) {
  switch (work.kind) {
    case WorkKind::kInspect:
    case WorkKind::kSurveyShare:
    case WorkKind::kMergeSurvey:
    case WorkKind::kIdentify:
    case WorkKind::kSurvey: return "opening the files";
    case WorkKind::kIndex:
    case WorkKind::kCheckIndex: return "indexing chunks";
    case WorkKind::kLoadCache: return "loading the cache";
    case WorkKind::kWarm: return "filling the page cache";
    case WorkKind::kCarryOver:
    case WorkKind::kLoadPool: return fmt::format("loading pool {}", work.number);
    case WorkKind::kBuildSkeleton:
    case WorkKind::kCheckInputs: return "repacking";
    case WorkKind::kCheckOutput: return "comparing the output with the data";
    case WorkKind::kRecall:
    case WorkKind::kRemember: return "using the disk cache";
    case WorkKind::kTake: return "taking samples";
    case WorkKind::kBatch: break;
  }
  return fmt::format("filling batch {}", work.number);
}

}  // namespace stoker
