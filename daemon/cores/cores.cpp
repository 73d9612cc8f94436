#include "daemon/cores/cores.hpp"

#include <algorithm>

#include "common/os/cgroup.hpp"

namespace stoker {

Cores::Cores() : machine_(read_topology()), quota_(cores_within_quota()) {}

CpuList Cores::reserve_for_trainer(Client client, const TrainerRequest& request) {
  const CoreLedger::Turn turn(ledger_);
  CpuList cpus = place_trainer(machine_, request, quota_, occupancy_around(client));
  trainers_[client.id] = {cpus, request.node};
  ledger_.publish(occupancy_without({}));
  return cpus;
}

void Cores::drop_client(Client client) {
  if (trainers_.erase(client.id) > 0) ledger_.publish(occupancy_without({}));
}

void Cores::require_allowed(const CpuList& cpus) const {
  require_allowed_cpus(cpus, numbers_of(machine_), "cpus");
}

std::vector<int> Cores::place_stream(Client client, std::uint64_t stream, const CoreOffer& offer,
                                     std::vector<int> kept, std::uint32_t workers) {
  const CoreLedger::Turn turn(ledger_);
  const WorkerSite site = site_for(client, offer);
  const Occupancy others = occupancy_around(client);
  if (kept.size() > workers) kept.resize(workers);
  while (kept.size() < workers) kept.push_back(place_worker(machine_, site, kept, others));
  crews_[stream] = {client.id, kept};
  ledger_.publish(occupancy_without({}));
  return kept;
}

void Cores::drop_stream(std::uint64_t stream) {
  if (crews_.erase(stream) > 0) ledger_.publish(occupancy_without({}));
}

Cores::Room Cores::room_for(Client client, const CoreOffer& offer) const {
  const auto trainer = trainers_.find(client.id);
  const std::size_t taken = trainer == trainers_.end() ? 0 : trainer->second.cpus.size();
  const WorkerSite site = site_for(client, offer);
  const std::uint32_t apart = room_for_workers(machine_, site);
  const std::uint32_t quota = std::max(quota_ / offer.local.ranks_on_machine, 1U);
  if (apart > 0 && quota > taken) return {std::min<std::uint32_t>(apart, quota - taken)};
  return {std::min<std::uint32_t>(site.offered.size(), quota), true};
}

bool Cores::has_trainer(int cpu) const {
  return occupancy_without({}).trainers.contains(cpu);
}

std::optional<int> Cores::node_of(int cpu) const {
  const Topology found = only(machine_, {cpu});
  const auto is_elsewhere = [&](const Cpu& other) { return other.node != found.front().node; };
  if (found.empty() || std::ranges::none_of(machine_, is_elsewhere)) return std::nullopt;
  return found.front().node;
}

WorkerSite Cores::site_for(Client client, const CoreOffer& offer) const {
  WorkerSite site{
      .offered = only(machine_, offer.cpus), .is_told = offer.is_told, .node = offer.node};
  // A client may be allowed cores that the service is not, or only those.
  if (site.offered.empty()) site.offered = machine_;
  // A rank's share may be far from its GPU. Near that, the ledger keeps the ranks apart.
  if (!offer.is_told && !offer.node)
    site.offered = share_of_rank(site.offered, offer.local.rank, offer.local.ranks);
  if (const auto trainer = trainers_.find(client.id); trainer != trainers_.end()) {
    site.consumer = trainer->second.cpus;
    site.node = trainer->second.node;
  } else if (const CpuList pinned = cpus_of_process(client.pid);
             !std::ranges::includes(pinned, numbers_of(site.offered))) {
    site.consumer = pinned;  // it has left some of the cores that it offered
  }
  return site;
}

Occupancy Cores::occupancy_without(std::optional<std::uint64_t> client) const {
  Occupancy occupancy;
  for (const auto& [owner, trainer] : trainers_) {
    if (owner == client) continue;
    for (const int cpu : trainer.cpus) ++occupancy.trainers[cpu];
  }
  for (const auto& [stream, crew] : crews_) {
    if (crew.client == client) continue;
    for (const int cpu : crew.cpus) ++occupancy.workers[cpu];
  }
  return occupancy;
}

Occupancy Cores::occupancy_around(Client client) const {
  Occupancy occupancy = occupancy_without(client.id);
  ledger_.add_others(machine_, occupancy);
  return occupancy;
}

}  // namespace stoker
