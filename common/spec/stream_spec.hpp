// A stream's keys, as docs/streams.md describes them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/os/clock.hpp"
#include "common/os/cpus.hpp"
#include "common/spec/field_spec.hpp"
#include "common/spec/sample_spec.hpp"

namespace stoker {

inline constexpr std::uint32_t kMostWorkers = 256;
inline constexpr std::uint32_t kMostPrefetch = 256;

enum class Shuffle : std::uint8_t { kOff, kAuto, kGlobal, kPooled };
enum class Sort : std::uint8_t { kBytes, kNumeric };

// A local folder that keeps what is read.
struct CacheSpec {
  static constexpr std::size_t kMostPathBytes = 1023;

  std::optional<std::string> directory;  // else $STOKER_CACHE_DIR; "" for none
  std::optional<std::uint64_t> bytes;    // else half of the free space
};

// An empty optional is "auto", or the default that depends on the data.
struct StreamSpec {
  std::filesystem::path directory;   // absolute; where relative `files` start
  std::vector<std::string> files;    // paths or globs
  std::vector<FieldSpec> fields;     // empty: every numeric dataset
  Missing missing = Missing::kKeep;  // where a field doesn't say; no key sets it
  PartNames parts;
  std::optional<Sort> sort;
  bool joins_by_position = false;
  bool is_of_first_edition = false;  // as in FieldSpec; no key sets it
  SampleSpec samples;

  std::uint64_t batch_size = 32;
  bool drop_last = false;
  Shuffle shuffle = Shuffle::kAuto;
  std::optional<std::uint32_t> mixing;
  std::uint64_t seed = 0;
  std::optional<std::uint64_t> steps_per_epoch;
  std::optional<std::uint32_t> rank;
  std::optional<std::uint32_t> world_size;
  bool finds_ranks = false;  // one of the two is "auto"
  bool pad = true;
  bool is_single_pass = false;  // so nothing is worth keeping; no key sets it

  std::uint64_t memory_bytes = std::uint64_t{2} << 30;
  std::optional<std::uint32_t> workers;
  std::optional<CpuList> cpus;
  std::optional<std::uint32_t> prefetch;
  std::optional<Seconds> hang_timeout;
  Seconds give_up_after{120};
  CacheSpec cache;
};

StreamSpec parse_stream_spec(const JsonValue& keys, const std::filesystem::path& directory);

// A validation or test stream: it takes from `parent` what `keys` don't say, but never `shuffle`,
// `sample_by`, `steps_per_epoch`, `drop_last`, `memory` or `split`. Whether `rows` goes with the
// files that `keys` name is settled as it opens.
StreamSpec derive_stream_spec(const StreamSpec& parent, const JsonValue& keys);

// Gives each field the statistics, classes and meaning that the parent's field of that name was
// found to have, unless it has its own.
void inherit_findings(const StreamSpec& resolved_parent, StreamSpec& derived);

// Puts the field itself wherever a key has one's name, so that `fields` may then change.
void spell_out_references(StreamSpec& spec);

// The keys, in the form that parse_stream_spec reads.
Json stream_spec_json(const StreamSpec& spec);

// A list of core numbers, or text such as "2-5,8".
CpuList parse_cpus(const JsonValue& value);

// Expands a leading "~", and starts a relative path at `directory`. Touches no file.
std::filesystem::path resolve_path(const std::string& path, const std::filesystem::path& directory);

}  // namespace stoker
