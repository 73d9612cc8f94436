#include "client/opening/stream_state.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <unordered_map>

#include "common/error.hpp"
#include "common/plan/permutation.hpp"
#include "common/plan/plan.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kStateVersion = 1;
constexpr std::uint64_t kMostBatches = std::uint64_t{1} << 62;

// As text, since many readers of JSON would round 64 bits.
std::string hash_text(std::uint64_t hash) {
  return fmt::format("{:016x}", hash);
}

// Everything that decides which rows make step n, for all ranks together.
Json order_json(const Stream& stream) {
  const Plan& plan = stream.plan();
  const bool is_global = plan.order == Order::kGlobal;
  Json order{{"samples", plan.samples.count},
             {"shuffle", plan.order == Order::kUnshuffled ? Json(false)
                                                          : Json(is_global ? "global" : "pooled")}};
  if (!is_global) order["world_size"] = plan.world_size;
  order["total_batch_size"] = stream.spec().batch_size * plan.world_size;
  order["drop_last"] = plan.drop_last;
  order["steps_per_epoch"] = plan.steps_per_epoch;
  order["choice_of_samples"] = hash_text(plan.samples.hash);
  if (plan.order != Order::kUnshuffled || (plan.patch && plan.patch->random > 0))
    order["seed"] = plan.seed;
  if (plan.order != Order::kPooled) return order;
  order["mixing"] = plan.pools.mixing;
  order["pools"] = plan.pools.count;
  order["block_rows"] = plan.pools.block_rows;
  if (plan.patch) order["region"] = plan.pools.region;
  return order;
}

Json data_json(const Stream& stream) {
  Json data = Json::object();
  for (const FieldPlan& field : stream.plan().delivered()) {
    add_new_member(data, field.name, hash_text(stream.survey().fields[field.surveyed].fingerprint));
  }
  return data;
}

}  // namespace

Json stream_state_json(const Stream& stream, std::uint64_t next_batch) {
  return {{"version", kStateVersion},
          {"order_version", kOrderVersion},
          {"next_batch", next_batch},
          {"order", order_json(stream)},
          {"data", data_json(stream)}};
}

std::uint64_t next_batch_in(const Json& state, const Stream& stream) {
  if (!state.is_object() || !state.contains("order_version")) {
    throw SpecError("this is not a stream's state. Pass what state_dict() returned.");
  }
  const JsonValue saved(state, "state");
  if (saved.at("version").whole_number() > kStateVersion ||
      saved.at("order_version").whole_number() > kOrderVersion) {
    throw SpecError("the state is from a newer version of Stoker. Upgrade Stoker to load it.");
  }
  const Json order = order_json(stream);
  for (const auto& [key, value] : order.items()) {
    const Json then = saved.at("order").at(key).json();
    if (then == value) continue;
    throw SpecError(fmt::format(
        R"(the state was saved with "{}" {}, but here it is {}. Open the stream with the same files and keys, "memory" among them.)",
        key, dump_json(then), dump_json(value)));
  }
  // Fields may come and go between runs without changing the order.
  const auto members = saved.at("data").members();
  const std::unordered_map<std::string, JsonValue> saved_data(members.begin(), members.end());
  const Json data = data_json(stream);
  for (const auto& [name, fingerprint] : data.items()) {
    const auto then = saved_data.find(name);
    if (then == saved_data.end() || then->second.json() == fingerprint) continue;
    throw SpecError(fmt::format(
        R"(field "{}" has other data than when the state was saved. Use the same files or copies of them, in the same order.)",
        name));
  }
  return saved.at("next_batch").whole_number(0, kMostBatches);
}

}  // namespace stoker
