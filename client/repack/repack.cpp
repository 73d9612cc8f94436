#include "client/repack/repack.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "client/link/crew.hpp"
#include "client/opening/stream.hpp"
#include "client/repack/row_shuffler.hpp"
#include "common/arithmetic.hpp"
#include "common/plan/plan.hpp"

namespace stoker {
namespace {

// A skeleton starts again after a hang, and a busy disk holds up a write for longer than a read.
constexpr Seconds kSkeletonHangTimeout{30};

// A stream decodes whatever fits in half its memory before it delivers any. With less than that, it
// decodes while we write.
std::uint64_t useful_memory(const Vacancy& vacancy, std::uint64_t memory_bytes) {
  const std::uint64_t bytes = vacancy.rows * vacancy.row_bytes;
  if (bytes > memory_bytes / 2 || vacancy.band_bytes > memory_bytes / 16) return memory_bytes;
  return std::min(memory_bytes, std::max({256 * kMiB, bytes, 16 * vacancy.band_bytes}));
}

class Repacker {
 public:
  Repacker(const RepackRequest& request, RepackBrief brief, const RepackListener& listener)
      : source_(request.source),
        brief_(std::move(brief)),
        listener_(listener),
        output_(brief_.output, request.may_overwrite),
        daemon_(DaemonLink::open()) {}

  RepackResult run() {
    const Skeleton skeleton = build_skeleton();
    for (const std::string& warning : skeleton.warnings) listener_.on_warning(warning);
    output_.reserve();
    for (const Vacancy& vacancy : skeleton.vacancies) {
      if (vacancy.is_shuffled) {
        fill_shuffled(vacancy);
      } else {
        fill_in_order(vacancy);
      }
    }
    require_same_inputs(skeleton);
    output_.sync();
    report_progress();
    output_.publish();
    return {brief_.output, skeleton.inputs.front().bytes, output_.size(), skeleton.datasets,
            skeleton.shuffled};
  }

 private:
  void report_progress(std::uint64_t more_bytes = 0) {
    done_bytes_ += more_bytes;
    listener_.on_progress(done_bytes_, total_bytes_);
  }

  StreamOptions options() {
    return {"repack " + brief_.input, [this] { report_progress(); }};
  }

  Skeleton build_skeleton() {
    Mapping shared;
    const auto follow_worker = [&] {
      const SkeletonProgress& progress = shared.as<SkeletonProgress>().front();
      done_bytes_ = progress.copied_bytes.load(std::memory_order_relaxed);
      total_bytes_ = progress.total_bytes.load(std::memory_order_relaxed);
      report_progress();
    };
    StreamSpec spec = source_;
    spec.hang_timeout = kSkeletonHangTimeout;
    Crew crew(daemon_, spec, {options().name, follow_worker});
    write_repack_brief(crew.segment(kBriefSegment), brief_);
    crew.adopt(kOutputFile, output_.share());
    crew.allocate(kSkeletonProgressSegment, sizeof(SkeletonProgress));
    shared = Mapping(crew.segment(kSkeletonProgressSegment));
    crew.start(1, "repacking");
    crew.run(WorkKind::kBuildSkeleton);
    follow_worker();
    return read_skeleton(crew.segment(kReportSegment));
  }

  // Each stream watches the input only while it lasts.
  void require_same_inputs(const Skeleton& skeleton) {
    Crew crew(daemon_, source_, options());
    write_skeleton(crew.segment(kBriefSegment), skeleton);
    crew.start(1, "repacking");
    crew.run(WorkKind::kCheckInputs);
  }

  void fill_in_order(const Vacancy& vacancy) {
    std::uint64_t address = vacancy.address;
    drain(vacancy, brief_.memory_bytes, [&](std::span<const std::byte> rows) {
      output_.write_finally(address, rows);
      address += rows.size();
      report_progress(rows.size());
    });
  }

  // Each of the two passes counts for half.
  void fill_shuffled(const Vacancy& vacancy) {
    const std::uint64_t start = done_bytes_;
    std::uint64_t handled = 0;
    const auto count = [&](std::uint64_t bytes) {
      done_bytes_ = start + (handled += bytes) / 2;
      report_progress();
    };
    const std::uint64_t memory = brief_.memory_bytes;
    RowShuffler shuffler(output_, vacancy, brief_.destinations(vacancy.rows), memory);
    drain(vacancy, memory - RowShuffler::dealing_bytes(memory),
          [&](std::span<const std::byte> rows) {
            shuffler.deal(rows);
            count(rows.size());
          });
    shuffler.finish(count);
  }

  // One pass over a dataset's rows, in order and as they are stored.
  void drain(const Vacancy& vacancy, std::uint64_t memory_bytes,
             const std::function<void(std::span<const std::byte>)>& take) {
    constexpr std::uint64_t kBookkeepingBytesPerRow = 64;
    StreamSpec spec = source_;
    spec.fields = {{.name = vacancy.dataset, .dataset = vacancy.dataset}};
    spec.fields.front().use = Use::kBytes;
    spec.shuffle = Shuffle::kOff;
    spec.memory_bytes = useful_memory(vacancy, memory_bytes);
    spec.batch_size = divide_up(std::min(4 * kMiB, spec.memory_bytes / 64),
                                vacancy.row_bytes + kBookkeepingBytesPerRow);
    const std::unique_ptr<Stream> stream = open_stream(spec, vacancy);
    for (std::uint64_t rows = 0; rows < vacancy.rows;) {
      const Batch batch = stream->next();
      rows += batch.size();
      if (rows > vacancy.rows || batch.fields[0].size() != batch.size() * vacancy.row_bytes)
        throw DataError(fmt::format("{}: the file has changed. Start again.", brief_.input));
      take(batch.fields[0]);
    }
  }

  std::unique_ptr<Stream> open_stream(const StreamSpec& spec, const Vacancy& vacancy) {
    std::unique_ptr<Stream> stream;
    try {
      stream = std::make_unique<Stream>(daemon_, spec, options());
    } catch (const SpecError& error) {
      if (!vacancy.is_shuffled) throw;
      throw SpecError(std::string(error.what()) + " For --shuffle, add a quarter to that.");
    }
    // The stream's own warning would advise repacking.
    if (const double decodes = stream->plan().decodes_per_byte; decodes > 2.5) {
      listener_.on_warning(fmt::format(
          R"("{}" has chunks so tall that each is decoded {:.0f} times. More --memory is faster.)",
          vacancy.dataset, decodes));
    }
    return stream;
  }

  const StreamSpec& source_;
  RepackBrief brief_;
  const RepackListener& listener_;
  PendingFile output_;
  std::shared_ptr<DaemonLink> daemon_;
  std::uint64_t done_bytes_ = 0;
  std::uint64_t total_bytes_ = 0;
};

}  // namespace

RepackResult repack(const RepackRequest& request, const RepackListener& listener) {
  const StreamSpec& source = request.source;
  RepackBrief brief{resolve_path(source.files.front(), source.directory),
                    resolve_path(request.output, source.directory), source.memory_bytes,
                    request.shuffle_seed, request.fields};
  // Only a worker may look whether they are two names of one file.
  if (brief.input == brief.output) {
    throw SpecError(
        fmt::format("{}: the output is the input. Choose another name with -o.", brief.output));
  }
  return Repacker(request, std::move(brief), listener).run();
}

}  // namespace stoker
