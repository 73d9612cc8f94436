#pragma once

#include <cstdint>
#include <string>

namespace stoker {

enum class WorkKind : std::uint32_t {
  kInspect,      // list the datasets of the files
  kSurvey,       // find and check the fields, and write the catalog; or share that out
  kSurveyShare,  // find a part of the datasets
  kMergeSurvey,  // check what those found, and write the catalog
  kIndex,        // find where a part of the chunks are
  kCheckIndex,   // compare a part of the finished index with libhdf5
  kLoadCache,    // decode a part of the cached fields
  kLoadPool,     // decode a part of pool `number`
  kCarryOver,    // copy into it what the pool before has decoded for it
  kWarm,         // read a part of the files into the page cache
  kBatch,        // fill a part of `buffer` with batch `number`
  kTake,         // fill it with the `samples` whose rows it starts with, as pass `number` has them

  kBuildSkeleton,  // write a repacked file, but for its large datasets' values
  kCheckInputs,    // see that what it was repacked from has not changed
  kCheckOutput,    // report whether a file that is to be replaced is one of some sources

  kRecall,    // look a Memo up in the disk cache
  kRemember,  // store one there
  kIdentify,  // report the Identities by which streams share
};

inline constexpr std::uint32_t kAnyWorker = ~std::uint32_t{0};

// A request from the consumer. Doing it twice gives the same bytes, unless it is unrepeatable.
struct Work {
  WorkKind kind = WorkKind::kBatch;
  std::uint32_t buffer = 0;
  std::uint64_t number = 0;
  std::uint32_t part = 0;
  std::uint32_t parts = 1;
  std::uint32_t samples = 0;
  std::uint32_t reserved_for = kAnyWorker;
  bool is_unrepeatable = false;  // it steps a Python iterator, which is lost with its worker
  bool has_carry_over = false;   // a pool's load leaves that out
  bool is_early = false;         // a batch can't count on the cache

  bool is_load() const { return kind >= WorkKind::kLoadCache && kind <= WorkKind::kWarm; }
  // Other work may decode a chunk, which can have any size.
  bool is_about_metadata() const {
    return kind == WorkKind::kInspect || kind == WorkKind::kSurvey ||
           kind == WorkKind::kSurveyShare || kind == WorkKind::kMergeSurvey ||
           kind == WorkKind::kIndex;
  }
};

// Such as "filling batch 12".
std::string describe_work(const Work& work);

}  // namespace stoker
