#include "trainer/results/checkpoint.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "common/spec/json_reader.hpp"
#include "trainer/keras/weight_file.hpp"
#include "trainer/model/optimizer_settings.hpp"

namespace stoker::trainer {
namespace {

// A field's own files may move, as the stream's may. The fingerprint covers what they hold.
Json fields_without_files(const std::string& text, const std::string& origin) {
  Json fields = parse_json_text(text, origin);
  for (Json& field : fields) {
    if (field.is_object()) field.erase("files");
  }
  return fields;
}

void require_identity(const JsonValue& saved, const RunIdentity& identity,
                      const std::string& origin) {
  // Some keys are left out while they have their default.
  constexpr const char* kLeftOut = "the default";
  RunIdentity ours = identity;
  for (const auto& [key, value] : saved.members()) ours.emplace(key, kLeftOut);
  for (const auto& [key, value] : ours) {
    const std::string theirs = saved.find(key) ? saved.at(key).text() : kLeftOut;
    if (theirs == value) continue;
    if (key == "train.fields" && saved.find(key) &&
        fields_without_files(theirs, origin) == fields_without_files(value, origin)) {
      continue;
    }
    constexpr std::size_t kLongestShown = 40;
    const bool show = theirs.size() <= kLongestShown && value.size() <= kLongestShown;
    throw SpecError(fmt::format(
        R"({}: "{}" has changed since this checkpoint was written{}. Change it back, or start )"
        "again with --overwrite.",
        origin, key, show ? fmt::format(", from {} to {}", theirs, value) : ""));
  }
}

History parse_history(const JsonValue& saved) {
  History history;
  for (const auto& [name, values] : saved.members()) {
    for (const JsonValue& value : values.items()) history[name].push_back(value.number());
  }
  return history;
}

void write_learned(Hdf5File& file, const Parameters& parameters, const LearnedState& learned) {
  write_weights(file, "weights/", parameters, learned.weights);
  file.write_integer("optimizer/iterations", static_cast<std::int64_t>(learned.iterations));
  for (const auto& [name, values] : learned.slots) {
    write_weights(file, fmt::format("optimizer/{}/", name), parameters, values);
  }
}

LearnedState read_learned(const Hdf5File& file, const Parameters& parameters,
                          const std::string& origin) {
  LearnedState learned{read_weights(file, "weights/", parameters, origin)};
  for (const char* name : kOptimizerSlots) {
    const std::string prefix = fmt::format("optimizer/{}/", name);
    if (!file.shape(prefix + parameters.weights.front().path)) continue;
    learned.slots[name] = read_weights(file, prefix, parameters, origin);
  }
  learned.iterations = static_cast<std::uint64_t>(file.read_integer("optimizer/iterations"));
  return learned;
}

// As JSON, in which a double comes back bit for bit.
Json sums_json(const PassSums& sums) {
  return {{"steps", sums.steps}, {"samples", sums.samples}, {"scores", sums.score_sums}};
}

PassSums parse_sums(const JsonValue& saved) {
  PassSums sums{saved.at("steps").whole_number(), saved.at("samples").whole_number()};
  for (const JsonValue& sum : saved.at("scores").items()) sums.score_sums.push_back(sum.number());
  return sums;
}

void write_progress(Hdf5File& file, const std::string& group, const StreamProgress& progress) {
  if (progress.stream_state.empty()) return;
  file.write_text(group + "/stream_state", progress.stream_state);
  file.write_text(group + "/sums", dump_json(sums_json(progress.sums)));
}

StreamProgress read_progress(const Hdf5File& file, const std::string& group,
                             const std::string& origin) {
  const Json document = parse_json_text(file.read_text(group + "/sums"), origin);
  return {parse_sums(JsonValue(document, group + "/sums")),
          file.read_text(group + "/stream_state")};
}

Hdf5File open_checkpoint(const std::filesystem::path& path) {
  Hdf5File file = Hdf5File::open(path);
  const std::int64_t version = file.read_integer("format_version");
  if (version == kCheckpointVersion) return file;
  throw Error(fmt::format(
      "{}: has checkpoint format {}, and Stoker {} reads format {}. Resume with a newer Stoker.",
      path.string(), version, STOKER_VERSION, kCheckpointVersion));
}

}  // namespace

bool is_finite(const LearnedState& learned) {
  const auto finite = [](const std::vector<float>& values) {
    return std::ranges::all_of(values, [](float x) { return std::isfinite(x); });
  };
  return finite(learned.weights) &&
         std::ranges::all_of(learned.slots, [&](const auto& slot) { return finite(slot.second); });
}

std::string checkpoint_bytes(const Checkpoint& checkpoint, const Parameters& parameters,
                             const RunIdentity& identity, const std::string& model) {
  Hdf5File file = Hdf5File::create("the checkpoint");
  file.write_integer("format_version", kCheckpointVersion);
  file.write_text("identity", dump_json(identity, 2));
  file.write_text("model", model);
  file.write_text("history", history_text(checkpoint.history));
  write_learned(file, parameters, checkpoint.learned);
  if (!checkpoint.best_weights.empty()) {
    write_weights(file, "best_weights/", parameters, checkpoint.best_weights);
  }
  write_progress(file, "train", checkpoint.train);
  write_progress(file, "validation", checkpoint.validation);
  if (checkpoint.skipped_batches > 0)
    file.write_integer("train/skipped_batches",
                       static_cast<std::int64_t>(checkpoint.skipped_batches));
  if (checkpoint.ranks > 1)
    file.write_integer("ranks", static_cast<std::int64_t>(checkpoint.ranks));
  if (const auto asked = checkpoint.asked_batch_size)
    file.write_integer("batch_size", static_cast<std::int64_t>(*asked));
  return file.bytes();
}

Checkpoint read_checkpoint(const std::filesystem::path& path, const Parameters& parameters,
                           const RunIdentity& identity) {
  const std::string origin = path.string();
  const Hdf5File file = open_checkpoint(path);
  const Json saved_identity = parse_json_text(file.read_text("identity"), origin);
  require_identity(JsonValue(saved_identity, "identity"), identity, origin);

  const Json history = parse_json_text(file.read_text("history"), origin);
  Checkpoint checkpoint{read_learned(file, parameters, origin),
                        parse_history(JsonValue(history, "history"))};
  if (file.shape("best_weights/" + parameters.weights.front().path)) {
    checkpoint.best_weights = read_weights(file, "best_weights/", parameters, origin);
  }
  checkpoint.train = read_progress(file, "train", origin);
  if (file.shape("validation/sums")) {
    checkpoint.validation = read_progress(file, "validation", origin);
  }
  if (file.shape("train/skipped_batches"))
    checkpoint.skipped_batches =
        static_cast<std::uint64_t>(file.read_integer("train/skipped_batches"));
  if (file.shape("ranks")) checkpoint.ranks = static_cast<std::size_t>(file.read_integer("ranks"));
  return checkpoint;
}

RunBatch batch_in_checkpoint(const std::filesystem::path& path) {
  const Hdf5File file = open_checkpoint(path);
  const Json identity = parse_json_text(file.read_text("identity"), path.string());
  const Json total =
      parse_json_text(JsonValue(identity, "identity").at("train.batch_size").text(), path.string());
  const std::uint64_t samples = JsonValue(total, "train.batch_size").whole_number(1);
  return {samples, file.shape("batch_size")
                       ? static_cast<std::uint64_t>(file.read_integer("batch_size"))
                       : samples};
}

std::string progress_text(const Checkpoint& checkpoint) {
  return dump_json({{"iterations", checkpoint.learned.iterations},
                    {"history", checkpoint.history},
                    {"skipped_batches", checkpoint.skipped_batches},
                    {"train", sums_json(checkpoint.train.sums)},
                    {"validation", sums_json(checkpoint.validation.sums)}});
}

Checkpoint parse_progress_text(const std::string& text) {
  const Json document = parse_json_text(text, "rank 0's progress");
  const JsonValue told(document, "");
  return {.learned = {.iterations = told.at("iterations").whole_number()},
          .history = parse_history(told.at("history")),
          .train = {parse_sums(told.at("train"))},
          .validation = {parse_sums(told.at("validation"))},
          .skipped_batches = told.at("skipped_batches").whole_number()};
}

std::string model_in_checkpoint(const std::filesystem::path& path) {
  const Hdf5File file = Hdf5File::open(path);
  return file.shape("model") ? file.read_text("model") : "";
}

std::string history_text(const History& history) {
  return dump_json(history, 2) + "\n";
}

}  // namespace stoker::trainer
