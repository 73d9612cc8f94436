#include "loader_worker/tasks.hpp"

#include <nlohmann/json.hpp>

#include "common/os/process.hpp"
#include "common/protocol/documents.hpp"
#include "loader_worker/format/hdf5/repack/skeleton.hpp"
#include "loader_worker/steps/batch_filler.hpp"
#include "loader_worker/survey/indexer.hpp"
#include "loader_worker/survey/inspector.hpp"
#include "loader_worker/survey/memos.hpp"

namespace stoker {
namespace {

void use_cache(WorkKind kind, const Memo& memo, Pulse& pulse) {
  const int catalog = segment_descriptor(kCatalogSegment);
  const Mapping index(segment_descriptor(kIndexSegment));
  const std::span<std::byte> value = memo.answer().empty() ? index.bytes() : memo.answer();
  if (kind == WorkKind::kRemember) return remember(memo, value, catalog, pulse);
  memo.set_answered(recall(memo, value, catalog, pulse));
}

}  // namespace

int segment_descriptor(SegmentRole role) {
  return kFirstPassedDescriptor + role;
}

struct Tasks::Reading {
  explicit Reading(Pulse& pulse)
      : plan(read_plan(segment_descriptor(kBriefSegment))),
        catalog(segment_descriptor(kCatalogSegment)),
        index(segment_descriptor(kIndexSegment)),
        samples(segment_descriptor(kSamplesSegment)),
        library(catalog, pulse),
        indexer(catalog, index.as<ChunkEntry>(), library, pulse),
        reader(catalog, index.as<ChunkEntry>(), plan, library, pulse),
        order(plan, SampleMap(plan.samples, samples.bytes()), block_starts_of(plan, catalog)),
        pools(plan, segment_descriptor(kPoolSegment)),
        filler(plan, catalog, pools, segment_descriptor(kRingSegment), pulse) {}

  Plan plan;
  Catalog catalog;
  Mapping index;
  Mapping samples;
  LibraryReader library;
  Indexer indexer;
  RowReader reader;
  SampleOrder order;
  Pools pools;
  BatchFiller filler;
};

Tasks::Tasks(ControlBlock& control, Pulse& pulse) : control_(control), pulse_(pulse) {}

Tasks::~Tasks() = default;

Tasks::Reading& Tasks::reading() {
  if (!reading_) reading_ = std::make_unique<Reading>(pulse_);
  return *reading_;
}

void Tasks::carry_out(const Work& work) {
  const int brief = segment_descriptor(kBriefSegment);
  const int report = segment_descriptor(kReportSegment);
  switch (work.kind) {
    case WorkKind::kBuildSkeleton: {
      const Mapping progress(segment_descriptor(kSkeletonProgressSegment));
      return write_skeleton(
          report, build_skeleton(read_repack_brief(brief), segment_descriptor(kOutputFile),
                                 progress.as<SkeletonProgress>().front(), pulse_));
    }
    case WorkKind::kCheckInputs: return require_same_inputs(read_skeleton(brief), pulse_);
    case WorkKind::kInspect: return write_json(report, inspect_datasets(read_spec(brief), pulse_));
    case WorkKind::kSurvey:
      return survey_or_recall(read_spec(brief), segment_descriptor(kCatalogSegment), report,
                              pulse_);
    case WorkKind::kRecall:
    case WorkKind::kRemember: return use_cache(work.kind, Memo(report), pulse_);
    case WorkKind::kIndex: return reading().indexer.build(work);
    case WorkKind::kCheckIndex:
      if (!reading().indexer.check(work, reading().reader)) control_.is_index_distrusted = true;
      return;
    case WorkKind::kLoadCache:
    case WorkKind::kLoadPool: return reading().pools.load(work, reading().order, reading().reader);
    case WorkKind::kBatch: return reading().filler.fill(work, reading().order, reading().reader);
  }
}

}  // namespace stoker
