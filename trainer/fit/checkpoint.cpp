#include "trainer/fit/checkpoint.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "common/spec/json_reader.hpp"
#include "trainer/keras/weight_file.hpp"

namespace stoker::trainer {
namespace {

void require_identity(const JsonValue& saved, const RunIdentity& identity,
                      const std::string& origin) {
  for (const auto& [key, value] : identity) {
    const auto theirs = saved.find(key);
    if (theirs && theirs->is_text(value)) continue;
    constexpr std::size_t kLongestShown = 40;
    const bool show =
        theirs && theirs->text().size() <= kLongestShown && value.size() <= kLongestShown;
    throw SpecError(fmt::format(
        R"({}: "{}" has changed since this checkpoint was written{}. Change it back, or start )"
        "again with --overwrite.",
        origin, key, show ? fmt::format(", from {} to {}", theirs->text(), value) : ""));
  }
}

History parse_history(const JsonValue& saved) {
  History history;
  for (const auto& [name, values] : saved.members()) {
    for (const JsonValue& value : values.items()) history[name].push_back(value.number());
  }
  return history;
}

}  // namespace

std::string checkpoint_bytes(const Checkpoint& checkpoint, const Graph& graph,
                             const RunIdentity& identity) {
  Hdf5File file = Hdf5File::create("the checkpoint");
  file.write_integer("format_version", kCheckpointVersion);
  file.write_text("identity", dump_json(identity, 2));
  file.write_text("history", history_text(checkpoint.history));
  write_weights(file, "weights/", graph, checkpoint.learned.weights);
  file.write_integer("optimizer/iterations",
                     static_cast<std::int64_t>(checkpoint.learned.iterations));
  write_weights(file, "optimizer/momenta/", graph, checkpoint.learned.momenta);
  write_weights(file, "optimizer/velocities/", graph, checkpoint.learned.velocities);
  if (!checkpoint.best_weights.empty()) {
    write_weights(file, "best_weights/", graph, checkpoint.best_weights);
  }
  return file.bytes();
}

Checkpoint read_checkpoint(const std::filesystem::path& path, const Graph& graph,
                           const RunIdentity& identity) {
  const std::string origin = path.string();
  const Hdf5File file = Hdf5File::open(path);
  if (const std::int64_t version = file.read_integer("format_version");
      version != kCheckpointVersion) {
    throw Error(
        fmt::format("{}: has checkpoint format {}, and Stoker {} reads only format {}. Resume with "
                    "a newer Stoker.",
                    origin, version, STOKER_VERSION, kCheckpointVersion));
  }
  const Json saved_identity = parse_json_text(file.read_text("identity"), origin);
  require_identity(JsonValue(saved_identity, "identity"), identity, origin);

  const Json history = parse_json_text(file.read_text("history"), origin);
  Checkpoint checkpoint{{read_weights(file, "weights/", graph, origin),
                         read_weights(file, "optimizer/momenta/", graph, origin),
                         read_weights(file, "optimizer/velocities/", graph, origin),
                         static_cast<std::uint64_t>(file.read_integer("optimizer/iterations"))},
                        parse_history(JsonValue(history, "history"))};
  if (file.shape("best_weights/" + graph.weights.front().path)) {
    checkpoint.best_weights = read_weights(file, "best_weights/", graph, origin);
  }
  return checkpoint;
}

std::string history_text(const History& history) {
  return dump_json(history, 2) + "\n";
}

}  // namespace stoker::trainer
