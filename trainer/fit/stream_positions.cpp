#include "trainer/fit/stream_positions.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "client/opening/stream_state.hpp"
#include "common/error.hpp"

namespace stoker::trainer {
namespace {

// Not the stream's own count, which is ahead by any batch that was fetched and not yet used.
std::uint64_t next_batch(const Checkpoint& checkpoint, const Stream& stream, const PassSums& sums,
                         const EpochSchedule& read_in = {}) {
  return read_in.count_through(epochs_in(checkpoint.history)) * stream.steps_per_epoch() +
         sums.steps;
}

void require_same_stream(const Json& state, const Stream& stream, std::string_view name,
                         const std::string& origin) {
  try {
    next_batch_in(state, stream);
  } catch (const SpecError& error) {
    throw SpecError(
        fmt::format(R"({}: "{}" has changed since this checkpoint was written: {} Or start again )"
                    "with --overwrite.",
                    origin, name, error.what()));
  }
}

}  // namespace

std::uint64_t next_training_batch(const Checkpoint& checkpoint, const Stream& train) {
  return next_batch(checkpoint, train, checkpoint.train.sums) + checkpoint.skipped_batches;
}

void note_positions(Checkpoint& checkpoint, const Stream& train, const Stream* validation,
                    const EpochSchedule& validated) {
  checkpoint.train.stream_state =
      dump_json(stream_state_json(train, next_training_batch(checkpoint, train)), 2);
  if (validation == nullptr) return;
  const std::uint64_t next =
      next_batch(checkpoint, *validation, checkpoint.validation.sums, validated);
  checkpoint.validation.stream_state = dump_json(stream_state_json(*validation, next), 2);
}

bool compare_streams(Checkpoint& checkpoint, const Stream& train, const Stream* validation,
                     std::size_t ranks, const std::string& origin) {
  Json then = parse_json_text(checkpoint.train.stream_state, origin);
  const Json now = stream_state_json(train, 0).at("order");
  const bool is_reordered = checkpoint.ranks != ranks && now.contains("world_size") &&
                            JsonValue(then, "state").at("order").find("world_size") &&
                            then["order"]["world_size"] != now["world_size"];
  for (const char* key : {"world_size", "mixing", "pools", "block_rows", "region"}) {
    if (is_reordered && now.contains(key)) then["order"][key] = now[key];
  }
  require_same_stream(then, train, "train", origin);

  if (const std::string& text = checkpoint.validation.stream_state;
      validation != nullptr && !text.empty()) {
    Json state = parse_json_text(text, origin);
    const Json order = stream_state_json(*validation, 0).at("order");
    if (JsonValue(state, "state").at("order").json() != order) checkpoint.validation.sums = {};
    state["order"] = order;
    require_same_stream(state, *validation, "validation", origin);
  }
  return !is_reordered;
}

void restore_positions(const Checkpoint& checkpoint, Stream& train, Stream* validation,
                       const EpochSchedule& validated) {
  train.seek(next_training_batch(checkpoint, train));
  if (validation == nullptr) return;
  validation->seek(next_batch(checkpoint, *validation, checkpoint.validation.sums, validated));
}

}  // namespace stoker::trainer
