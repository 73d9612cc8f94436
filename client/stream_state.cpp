#include "client/stream_state.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "common/plan/permutation.hpp"
#include "common/plan/plan.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kStateVersion = 1;
constexpr std::uint64_t kMostBatches = std::uint64_t{1} << 62;

// Everything that decides which rows make batch n.
Json order_json(const Plan& plan) {
  Json order{{"samples", plan.samples},
             {"batch_size", plan.batch_size},
             {"drop_last", plan.drop_last},
             {"steps_per_epoch", plan.steps_per_epoch},
             {"shuffle", false}};
  if (plan.order == Order::kUnshuffled) return order;
  order["shuffle"] = plan.order == Order::kGlobal ? "global" : "pooled";
  order["seed"] = plan.seed;
  if (plan.order == Order::kGlobal) return order;
  order["mixing"] = plan.pools.mixing;
  order["pools"] = plan.pools.count;
  order["block_rows"] = plan.pools.block_rows;
  return order;
}

}  // namespace

Json stream_state_json(const Stream& stream, std::uint64_t next_batch) {
  return {{"version", kStateVersion},
          {"order_version", kOrderVersion},
          {"next_batch", next_batch},
          {"order", order_json(stream.plan())}};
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
  const Json present = order_json(stream.plan());
  for (const auto& [key, value] : present.items()) {
    const Json& then = saved.at("order").at(key).json();
    if (then == value) continue;
    throw SpecError(fmt::format(
        R"(the state was saved with "{}" {}, but here it is {}. Open the stream with the same files and keys, "memory" among them.)",
        key, dump_json(then), dump_json(value)));
  }
  return saved.at("next_batch").whole_number(0, kMostBatches);
}

}  // namespace stoker
