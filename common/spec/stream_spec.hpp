// A stream's keys, as docs/streams.md describes them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/os/clock.hpp"
#include "common/os/cpus.hpp"
#include "common/spec/dtype.hpp"
#include "common/spec/json_reader.hpp"

namespace stoker {

inline constexpr std::uint32_t kMostWorkers = 256;
inline constexpr std::uint32_t kMostPrefetch = 256;

struct FieldSpec {
  std::string name;
  std::string dataset;
  std::optional<double> scale;
  std::optional<double> offset;
  std::optional<Shape> shape;
  std::optional<DType> dtype;

  bool has_arithmetic() const { return scale || offset; }
};

enum class Shuffle : std::uint8_t { kOff, kAuto, kGlobal, kPooled };

// An empty optional is "auto", or the default that depends on the data.
struct StreamSpec {
  std::filesystem::path directory;  // absolute; where relative `files` start
  std::vector<std::string> files;   // paths or globs
  std::vector<FieldSpec> fields;    // empty: every numeric dataset

  std::uint64_t batch_size = 32;
  bool drop_last = false;
  Shuffle shuffle = Shuffle::kAuto;
  std::optional<std::uint32_t> mixing;
  std::uint64_t seed = 0;
  std::optional<std::uint64_t> steps_per_epoch;

  std::uint64_t memory_bytes = std::uint64_t{2} << 30;
  std::optional<std::uint32_t> workers;
  std::optional<CpuList> cpus;
  std::optional<std::uint32_t> prefetch;
  std::optional<Seconds> hang_timeout;
  Seconds give_up_after{120};
};

StreamSpec parse_stream_spec(const JsonValue& keys, const std::filesystem::path& directory);

// A validation or test stream: it takes from `parent` what `keys` don't say, but never `shuffle`,
// `steps_per_epoch`, `drop_last` or `memory`.
StreamSpec derive_stream_spec(const StreamSpec& parent, const JsonValue& keys);

// The keys, in the form that parse_stream_spec reads.
Json stream_spec_json(const StreamSpec& spec);

// A list of core numbers, or text such as "2-5,8".
CpuList parse_cpus(const JsonValue& value);

// Expands a leading "~", and starts a relative path at `directory`. Touches no file.
std::filesystem::path resolve_path(const std::string& path, const std::filesystem::path& directory);

}  // namespace stoker
