#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "daemon/cores/core_ledger.hpp"
#include "daemon/cores/placement.hpp"
#include "daemon/host/client.hpp"

namespace stoker {

// Where a stream's workers may go.
struct CoreOffer {
  CpuList cpus;
  bool is_told = false;
  LocalRank local;
  std::optional<int> node;
};

// Who has which cores under this daemon.
class Cores {
 public:
  Cores();

  // For as long as the client is connected.
  CpuList reserve_for_trainer(Client client, const TrainerRequest& request);
  void drop_client(Client client);

  // Throws a SpecError that lists the allowed cores.
  void require_allowed(const CpuList& cpus) const;
  // Gives a stream a core for each of `workers`, keeping as many as it can of the `kept`.
  std::vector<int> place_stream(Client client, std::uint64_t stream, const CoreOffer& offer,
                                std::vector<int> kept, std::uint32_t workers);
  void drop_stream(std::uint64_t stream);

  // How many of a stream's workers could compute at once.
  struct Room {
    std::uint32_t cores = 1;
    bool is_shared = false;  // with the consumer, for want of any other
  };
  Room room_for(Client client, const CoreOffer& offer) const;
  bool has_trainer(int cpu) const;
  // Nothing on a machine with one.
  std::optional<int> node_of(int cpu) const;
  const Topology& machine() const { return machine_; }

 private:
  struct Reservation {
    CpuList cpus;
    std::optional<int> node;
  };
  struct Crew {
    std::uint64_t client = 0;
    std::vector<int> cpus;
  };

  WorkerSite site_for(Client client, const CoreOffer& offer) const;
  // One client's streams take turns, as training and validation do, so they may share cores.
  Occupancy occupancy_without(std::optional<std::uint64_t> client) const;
  Occupancy occupancy_around(Client client) const;

  Topology machine_;
  std::uint32_t quota_;
  CoreLedger ledger_;
  std::map<std::uint64_t, Reservation> trainers_;  // by client
  std::map<std::uint64_t, Crew> crews_;            // by stream
};

}  // namespace stoker
