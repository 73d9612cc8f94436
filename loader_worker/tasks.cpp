#include "loader_worker/tasks.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/os/process.hpp"
#include "common/protocol/documents.hpp"
#include "loader_worker/format/hdf5/repack/skeleton.hpp"
#include "loader_worker/read/pool_loader.hpp"
#include "loader_worker/steps/batch_filler.hpp"
#include "loader_worker/survey/file_list.hpp"
#include "loader_worker/survey/identify.hpp"
#include "loader_worker/survey/indexer.hpp"
#include "loader_worker/survey/inspector.hpp"
#include "loader_worker/survey/memos.hpp"

namespace stoker {
namespace {

void use_cache(WorkKind kind, const Memo& memo, Store& store, Pulse& pulse) {
  const int catalog = segment_descriptor(kCatalogSegment);
  const Mapping index(segment_descriptor(kIndexSegment));
  const std::span<std::byte> value = memo.answer().empty() ? index.bytes() : memo.answer();
  if (kind == WorkKind::kRemember) return remember(memo, value, catalog, store, pulse);
  memo.set_answered(recall(memo, value, catalog, pulse));
}

bool is_output_a_source(const Json& brief, Store& store) {
  const std::optional<FileStamp> output = store.stamp(brief.at("output"));
  if (!output) return false;
  const auto is_output = [&](const Json& source) { return leads_to(source, *output, store); };
  if (std::ranges::any_of(brief.at("sources"), is_output)) return true;
  if (Mapping(segment_descriptor(kCatalogSegment)).bytes().empty()) return false;
  const Catalog catalog(segment_descriptor(kCatalogSegment));
  for (std::uint32_t number = 0; number < catalog.files().count; ++number) {
    if (catalog.file(number).stamp.is_of_same_file(*output)) return true;
  }
  return false;
}

}  // namespace

int segment_descriptor(SegmentRole role) {
  return kFirstPassedDescriptor + role;
}

struct Tasks::Readers {
  Readers(Store& store, Format& format, Pulse& pulse)
      : plan(read_plan(segment_descriptor(kBriefSegment))),
        catalog(segment_descriptor(kCatalogSegment)),
        index(segment_descriptor(kIndexSegment)),
        samples(segment_descriptor(kSamplesSegment)),
        sample_map(plan.samples, samples.bytes()),
        arrays(catalog, store, format,
               [this](RowRange rows) { return sample_map.takes_any(rows); }),
        indexer(catalog, index.as<ChunkEntry>(), plan, arrays, pulse),
        chunks(catalog, index.as<ChunkEntry>(), store.fetcher(catalog.files(), plan), arrays,
               pulse),
        reader(chunks),
        parts(catalog.parts(plan.patch)),
        pools(plan, catalog, sample_map, parts, segment_descriptor(kPoolSegment),
              segment_descriptor(kFirstSharedSegment), pulse),
        loader(plan, catalog, sample_map, parts, pools, reader, pulse),
        filler(plan, catalog, sample_map, parts, pools, reader, segment_descriptor(kRingSegment),
               pulse) {
    if (catalog.header().is_watched) rely_on_write_watch(segment_descriptor(kWriteWatch));
  }

  Plan plan;
  Catalog catalog;
  Mapping index;
  Mapping samples;
  SampleMap sample_map;
  ArrayReader arrays;
  Indexer indexer;
  Chunks chunks;
  FieldReader reader;
  Parts parts;
  Pools pools;
  PoolLoader loader;
  BatchFiller filler;
};

Tasks::Tasks(ControlBlock& control, Pulse& pulse)
    : control_(control),
      pulse_(pulse),
      store_(control, pulse),
      format_([this](const std::string& path) { return store_.open(path); },
              [this](std::span<const std::string> paths) { store_.open_ahead(paths); }, pulse),
      surveyor_({segment_descriptor(kCatalogSegment), segment_descriptor(kReportSegment),
                 segment_descriptor(kFindingsSegment), segment_descriptor(kWriteWatch)},
                store_, format_, pulse) {}

Tasks::~Tasks() = default;

Tasks::Readers& Tasks::readers() {
  if (!readers_) readers_ = std::make_unique<Readers>(store_, format_, pulse_);
  return *readers_;
}

bool Tasks::carry_out(const Claim& claim, bool may_defer) try {
  const Work& work = claim.work;
  store_.open_ahead({});  // by now their paths may lead to other files
  const bool is_read_ahead = work.kind == WorkKind::kBatch || work.is_load();
  if (is_read_ahead || readers_)
    readers().chunks.fetcher->begin_work(claim.ticket.serial, may_defer && is_read_ahead);
  carry_out(work);
  return true;
} catch (const Deferred&) {
  return false;
}

bool Tasks::wants_more_work() {
  return readers_ && readers_->chunks.fetcher->wants_more_work();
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
    case WorkKind::kCheckOutput:
      return write_json(report, is_output_a_source(read_json(brief), store_));
    case WorkKind::kInspect:
      return write_json(report, inspect_datasets(read_request(brief), store_, format_));
    case WorkKind::kSurvey: return surveyor_.begin(read_request(brief));
    case WorkKind::kSurveyShare: return surveyor_.do_share(work);
    case WorkKind::kMergeSurvey: return surveyor_.merge();
    case WorkKind::kRecall:
    case WorkKind::kRemember: return use_cache(work.kind, Memo(report), store_, pulse_);
    case WorkKind::kIdentify:
      return write_identities(
          report, identify(Catalog(segment_descriptor(kCatalogSegment)), format_, pulse_));
    case WorkKind::kIndex:
      if (!readers().indexer.build(work, readers().reader.rows()))
        control_.is_index_distrusted = true;
      return;
    case WorkKind::kCheckIndex:
      if (!readers().indexer.check(work, readers().reader.rows()))
        control_.is_index_distrusted = true;
      return;
    case WorkKind::kLoadCache: return readers().loader.load_cache(work);
    case WorkKind::kLoadPool: return readers().loader.load_pool(work);
    case WorkKind::kCarryOver: return readers().loader.carry_over(work);
    case WorkKind::kWarm: return readers().chunks.fetcher->warm(work.part, work.parts);
    case WorkKind::kBatch: return readers().filler.fill(work);
    case WorkKind::kTake: return readers().filler.take(work);
  }
}

}  // namespace stoker
