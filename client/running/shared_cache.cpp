#include "client/running/shared_cache.hpp"

#include <algorithm>
#include <map>

#include "common/plan/permutation.hpp"
#include "common/plan/pooling.hpp"
#include "common/plan/shortcuts.hpp"
#include "common/protocol/documents.hpp"

namespace stoker {
namespace {

// A message carries only so many descriptors.
constexpr std::size_t kMostSharedSegments = 6;
constexpr std::uint64_t kMostJoinedRuns = 1 << 16;

// Fields that are held alike, and so only once, or in the same records.
struct Alike {
  std::uint64_t key = 0;
  std::uint64_t bytes = 0;
  std::vector<std::uint32_t> fields;
};
using Bundle = std::vector<Alike>;

std::uint64_t hash_of_plan(const Plan& plan) {
  const std::string bytes = encode_plan(plan);
  return hash_bytes(std::as_bytes(std::span(bytes)));
}

// A load leaves out the parts of which no box is taken, and refuses an unwritten row only if it is
// taken. Windows of any length and any weights take the same rows, where that is quick to see.
std::uint64_t hash_of_taken_rows(const Plan& plan, const SampleTable& samples,
                                 const Identities& identities) {
  const Window& window = samples.summary.window;
  if (plan.patch || window.is_padded() || window.stride > window.span() ||
      samples.summary.runs > kMostJoinedRuns) {
    return derive_key({hash_of_plan({.samples = samples.summary, .patch = plan.patch}),
                       hash_bytes(std::as_bytes(std::span(samples.series))), identities.parts});
  }
  std::uint64_t hash = 0;
  std::uint64_t end = 0;
  for (const RowRange run : samples.first_rows) {
    if (run.first > end) hash = derive_key({hash, end, run.first});
    end = run.end - window.stride + window.span();
  }
  return derive_key({hash, end});
}

// Of all that a worker is given to load it by, with identities for places in the catalog.
std::optional<std::uint64_t> key_of_field(const FieldPlan& field, const Identities& identities,
                                          std::uint64_t taken_rows) {
  FieldPlan held = field.as_held();
  std::vector<std::uint32_t*> places{&held.surveyed};
  if (held.holding.form == Form::kSparse) places.push_back(&held.holding.places_field);
  for (std::uint32_t& layer : held.holding.layers) places.push_back(&layer);
  std::uint64_t key = taken_rows;
  for (std::uint32_t* place : places) {
    const std::optional<std::uint64_t> identity = identities.fields.at(std::exchange(*place, 0));
    if (!identity) return std::nullopt;
    key = derive_key({key, *identity});
  }
  return derive_key({key, hash_of_plan({.fields = {std::move(held)}})});
}

// The largest are each by itself, so that streams share them whatever else they read.
std::vector<Bundle> bundle_fields(const Plan& plan, const SampleTable& samples,
                                  const Identities& identities) {
  const std::uint64_t taken_rows = hash_of_taken_rows(plan, samples, identities);
  std::map<std::uint64_t, Alike> by_key;
  Alike records;
  bool can_share_records = true;
  for (std::uint32_t index = 0; index < plan.fields.size(); ++index) {
    const FieldPlan& field = plan.fields[index];
    if (field.access != Access::kCached || field.held_bytes == 0) continue;
    const auto key = key_of_field(field, identities, taken_rows);
    if (field.record_bytes > 0) {
      can_share_records &= key.has_value();
      records.key += key.value_or(0);  // each has its place in a record, so no order matters
      records.bytes = field.held_bytes;
      records.fields.push_back(index);
    } else if (key) {
      by_key.try_emplace(*key, Alike{*key, field.held_bytes}).first->second.fields.push_back(index);
    }
  }
  if (can_share_records && records.bytes > 0) by_key.emplace(records.key, records);
  Bundle all;
  for (auto& [key, alike] : by_key) all.push_back(std::move(alike));
  std::ranges::stable_sort(all, std::greater(), &Alike::bytes);
  std::vector<Bundle> bundles;
  bool is_rest = false;
  for (Alike& alike : all) {
    if (!is_rest) bundles.emplace_back();
    is_rest = alike.bytes < kLeastSharedBytes || bundles.size() == kMostSharedSegments;
    bundles.back().push_back(std::move(alike));
  }
  return bundles;
}

void join_bundle(const Bundle& bundle, Sharing& sharing, Plan& plan) {
  std::uint64_t key = 0;
  std::uint64_t bytes = JointWork::kHeadBytes;
  for (const Alike& alike : bundle) {
    key = derive_key({key, alike.key});
    bytes += alike.bytes;
  }
  std::unique_ptr<JointSegment> segment = JointSegment::join(key, bytes, sharing.sharer());
  if (!segment || segment->bytes() != bytes) return;
  std::uint64_t offset = JointWork::kHeadBytes;
  for (const Alike& alike : bundle) {
    for (const std::uint32_t index : alike.fields) {
      plan.fields[index].shared_segment = sharing.caches.size();
      plan.fields[index].pool_offset = offset;
    }
    offset += alike.bytes;
  }
  sharing.caches.push_back(std::move(segment));
}

}  // namespace

void share_cache(Crew& crew, Plan& plan, const SampleTable& samples, HugePages huge_pages) {
  Sharing& sharing = crew.sharing;
  if (sharing.identities.fields.empty() || plan.pools.cache_bytes == 0) return;
  for (const Bundle& bundle : bundle_fields(plan, samples, sharing.identities))
    join_bundle(bundle, sharing, plan);
  if (sharing.caches.empty()) return;

  plan.sharer = sharing.sharer();
  lay_out_cache(plan);
  // One more waits for the sharers.
  plan.pools.cache_parts = std::min(plan.pools.cache_parts + 1, kMostCacheParts);
  crew.adopt_shared_cache(plan, huge_pages);
}

}  // namespace stoker
