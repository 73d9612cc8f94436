#include "loader_worker/store/file_fetcher.hpp"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <random>

#include "common/arithmetic.hpp"
#include "common/plan/budget.hpp"
#include "common/plan/permutation.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kLargestMergedBytes = 512 * kKiB;

long major_faults() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_majflt;
}

}  // namespace

FileFetcher::FileFetcher(KnownFiles files, const Plan& plan, Pulse& pulse)
    : pulse_(pulse),
      files_(std::move(files), plan.mappable_bytes, pulse),
      forced_(forced_method()),
      exceeds_memory_(exceeds_page_cache(plan)) {}

void FileFetcher::fetch(std::span<const Extent> extents, const Consume& consume) {
  for (std::size_t first = 0; first < extents.size();) {
    files_.begin_round();
    const std::size_t count = merge_round(extents.subspan(first));
    try {
      read_round([&](std::size_t read, std::span<const std::byte> bytes) {
        for (std::size_t i = first + first_extents_[read]; i < first + first_extents_[read + 1];
             ++i) {
          consume(i, bytes.subspan(extents[i].offset - reads_[read].offset, extents[i].bytes));
        }
      });
    } catch (const Error&) {
      files_.check_round();  // a change explains a bad chunk better than damage does
      throw;
    }
    files_.check_round();
    first += count;
  }
}

const std::byte* FileFetcher::mapped_address(const Extent& extent) const {
  const std::byte* file = method_ == Method::kMapped ? files_.mapped(extent.file) : nullptr;
  return file == nullptr ? nullptr : file + extent.offset;
}

// Returns how many of the extents the round takes.
std::size_t FileFetcher::merge_round(std::span<const Extent> extents) {
  reads_.clear();
  first_extents_.clear();
  std::size_t count = 0;
  for (const Extent& extent : extents) {
    DataFile* file = files_.use(extent.file);
    if (file == nullptr) break;
    require(extent.offset + extent.bytes <= file->bytes(), "the index points into the file");
    Read* last = reads_.empty() ? nullptr : &reads_.back();
    if (last == nullptr || last->file != file || !join(*last, extent, kLargestMergedBytes)) {
      reads_.push_back({file, extent.offset, extent.bytes});
      first_extents_.push_back(count);
    }
    ++count;
  }
  first_extents_.push_back(count);
  return count;
}

Method FileFetcher::choose_method() {
  if (pulse_.should_bypass_page_cache())
    return forced_ == Method::kPread ? *forced_ : Method::kDirect;
  if (forced_) return *forced_;
  PageCache state = pulse_.page_cache().load(std::memory_order_relaxed);
  if (state == PageCache::kUnknown && pulse_.is_filling_batch()) {
    const PageCache found = !exceeds_memory_ && seems_cold() ? PageCache::kCold : PageCache::kInUse;
    if (pulse_.page_cache().compare_exchange_strong(state, found)) state = found;
  }
  if (state == PageCache::kCold) return Method::kDirect;
  if (rounds_until_mapping_ > 0) {
    --rounds_until_mapping_;
  } else if (seems_cached()) {
    return Method::kMapped;
  }
  return exceeds_memory_ ? Method::kDirect : Method::kBuffered;
}

// Asks about a few random bytes. Where the file system won't say, the faults of a try will.
bool FileFetcher::seems_cached() {
  const std::size_t probes = std::clamp<std::size_t>(reads_.size() / 32, 2, 16);
  for (std::size_t probe = 0; probe < probes; ++probe) {
    const std::uint64_t random = derive_key({++probes_made_});
    const Read& read = reads_[random % reads_.size()];
    const std::uint64_t offset =
        read.offset + (random >> 32) % std::max<std::uint64_t>(read.bytes, 1);
    pulse_.set_place(read.file->path(), offset);
    if (!read.file->is_cached(offset).value_or(!exceeds_memory_ && probes_made_ > 2 * probes))
      return false;
  }
  return true;
}

bool FileFetcher::seems_cold() {
  constexpr std::size_t kProbes = 16;
  std::size_t misses = 0;
  for (std::size_t probe = 0; probe < kProbes; ++probe) {
    DataFile& file = *reads_[probe * reads_.size() / kProbes].file;
    // Not where an earlier stream asked, since asking brings a page in.
    const std::uint64_t offset = std::random_device()() * kDirectAlignment % file.bytes();
    pulse_.set_place(file.path(), offset);
    misses += file.is_cached(offset).value_or(true) ? 0 : 1;
  }
  return misses >= kProbes / 4 * 3;
}

void FileFetcher::warm(std::uint32_t part, std::uint32_t parts) {
  if (pulse_.should_bypass_page_cache()) return;
  for (auto file = static_cast<std::uint32_t>(file_ends_.size()); file < files_.count(); ++file) {
    file_ends_.push_back((file == 0 ? 0 : file_ends_.back()) +
                         divide_up(files_.bytes_of(file), kHugePageBytes));
  }
  const std::uint64_t end = share_start(file_ends_.back(), part + 1, parts);
  for (std::uint64_t page = share_start(file_ends_.back(), part, parts); page < end;) {
    const auto file = std::ranges::upper_bound(file_ends_, page) - file_ends_.begin();
    const std::uint64_t start = file == 0 ? 0 : file_ends_[file - 1];
    const std::uint64_t until = std::min(end, file_ends_[file]);
    files_.begin_round();
    files_.use(file)->warm((page - start) * kHugePageBytes, (until - page) * kHugePageBytes);
    page = until;
  }
}

// Only for batches: a load has decoding to do while it waits for its next reads.
bool FileFetcher::warm_long_runs() {
  if (!pulse_.is_filling_batch()) return false;
  std::vector<Read> runs;
  for (const Read& read : reads_) {
    if (runs.empty() || runs.back().file != read.file ||
        !join(runs.back(), {0, read.offset, read.bytes}, read.file->bytes()))
      runs.push_back(read);
  }
  if (std::ranges::any_of(runs, [](const Read& run) { return run.bytes < kHugePageBytes; }))
    return false;
  for (const Read& run : runs) {
    const std::uint64_t lead = run.offset % kHugePageBytes;
    run.file->warm(run.offset - lead, lead + run.bytes);
  }
  return true;
}

void FileFetcher::read_round(const Consume& consume) {
  method_ = choose_method();
  if (method_ == Method::kMapped) {
    const long faults_before = major_faults();
    // If the last try had faults, this one's time is the disk's too.
    pulse_.during(mapping_backoff_ > 1 ? Activity::kReading : Activity::kComputing,
                  [&] { read_mapped(consume); });
    // Faults wait one at a time, so even a few make mapping the slowest way.
    const bool has_faulted = major_faults() > faults_before;
    mapping_backoff_ =
        has_faulted ? std::min(2 * mapping_backoff_, 1024U) : std::max(mapping_backoff_ / 2, 1U);
    rounds_until_mapping_ = has_faulted ? mapping_backoff_ : 0;
    return;
  }
  if (method_ == Method::kBuffered && !forced_ && warm_long_runs()) {
    method_ = Method::kMapped;
    return read_mapped(consume);
  }
  if (method_ != Method::kPread && !uring_) uring_ = UringReader::create(pulse_);
  if (method_ == Method::kPread || !*uring_) return read_with_pread(consume);
  (*uring_)->read(reads_, method_ == Method::kDirect, consume);
}

void FileFetcher::read_mapped(const Consume& consume) {
  for (std::size_t index = 0; index < reads_.size(); ++index) {
    // The processor's own prefetcher takes over within a large read, but can't foresee a small one.
    constexpr std::size_t kReadsAhead = 8;
    if (index + kReadsAhead < reads_.size() &&
        reads_[index + kReadsAhead].bytes < kSmallestReadBytes) {
      const Read& coming = reads_[index + kReadsAhead];
      const std::byte* file = coming.file->mapped();
      for (std::uint64_t line = 0;
           file != nullptr && line < std::min<std::uint64_t>(coming.bytes, 256); line += 64) {
        __builtin_prefetch(file + coming.offset + line);
      }
    }
    const Read& read = reads_[index];
    if (const std::byte* file = files_.map(*read.file)) {
      pulse_.set_place(read.file->path(), read.offset);
      consume(index, {file + read.offset, read.bytes});
    } else {
      const auto bytes = buffer_.reserve(read.bytes);
      read.file->read(read.offset, bytes);
      consume(index, bytes);
    }
  }
}

void FileFetcher::read_with_pread(const Consume& consume) {
  std::size_t announced = pulse_.should_bypass_page_cache() ? reads_.size() : 0;
  std::uint64_t announced_bytes = 0;
  for (std::size_t index = 0; index < reads_.size(); ++index) {
    for (; announced < reads_.size() && announced_bytes < kReadArenaBytes; ++announced) {
      const Read& coming = reads_[announced];
      pulse_.set_place(coming.file->path(), coming.offset);
      pulse_.while_reading([&] {
        return posix_fadvise(coming.file->raw().descriptor(), static_cast<off_t>(coming.offset),
                             static_cast<off_t>(coming.bytes), POSIX_FADV_WILLNEED);
      });
      announced_bytes += coming.bytes;
      pulse_.beat();
    }
    const Read& read = reads_[index];
    const auto bytes = buffer_.reserve(read.bytes);
    read.file->read(read.offset, bytes);
    announced_bytes -= std::min(announced_bytes, read.bytes);
    consume(index, bytes);
  }
}

}  // namespace stoker
