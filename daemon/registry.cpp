#include "daemon/registry.hpp"

#include <fmt/core.h>
#include <sys/wait.h>

#include <nlohmann/json.hpp>

#include "daemon/log.hpp"
#include "daemon/placement.hpp"

namespace stoker {

Registry::Registry(std::optional<ServiceSettings> service)
    : cores_by_nearness_(cores_by_nearness()), jobs_(std::move(service), last_id_) {}

Json Registry::open_stream(Client client, const CrewRequest& request,
                           std::vector<Descriptor> segments) {
  if (segments.size() != kSegmentCount) {
    throw Error(fmt::format(
        "the daemon got {} of a stream's {} segments. Raise its limit on open files (ulimit -n).",
        segments.size(), static_cast<int>(kSegmentCount)));
  }
  if (request.stream) own_entry(client, *request.stream);
  Mapping control(segments[kControlSegment].get());

  // One client's streams take turns, as training and validation do, so they may share cores.
  std::map<int, std::uint32_t> busy;
  for (const auto& [id, entry] : streams_) {
    if (entry.client.id == client.id) continue;
    for (const int core : entry.stream->cores()) ++busy[core];
  }
  const std::vector<int> cores = place_workers(ControlBlock::found_in(control).worker_count(),
                                               request.cpus, cores_by_nearness_, busy);

  const std::uint64_t id = request.stream ? *request.stream : ++last_id_;
  if (!request.stream) log_info(fmt::format("{}: opened by process {}", request.name, client.pid));
  auto stream =
      std::make_unique<SupervisedStream>(request, std::move(control), std::move(segments), cores);
  (streams_[id] = {client, std::move(stream)}).stream->on_tick(Clock::now());
  return {{"id", id}, {"cpus", cores}};
}

void Registry::close_stream(Client client, std::uint64_t id) {
  own_entry(client, id);
  streams_.erase(id);
}

void Registry::drop_client(Client client) {
  std::erase_if(streams_, [&](const auto& item) { return item.second.client.id == client.id; });
  jobs_.drop_client(client);
}

Json Registry::status() const {
  Json status{{"pid", getpid()},
              {"version", STOKER_VERSION},
              {"jobs", jobs_.status()},
              {"streams", Json::array()}};

  for (const auto& [id, entry] : streams_) status["streams"].push_back(stream_status(id));
  return status;
}

Json Registry::stream_status(std::uint64_t id) const {
  const Entry& entry = entry_of(id);
  const std::optional<std::uint64_t> job = jobs_.id_of_process(entry.client.pid);
  Json status{{"id", id}, {"consumer_pid", entry.client.pid}, {"job", job ? Json(*job) : Json()}};
  status.update(entry.stream->status(Clock::now()));
  return status;
}

void Registry::on_tick() {
  std::erase_if(streams_, [](const auto& item) { return item.second.stream->is_abandoned(); });
  for (auto& [id, entry] : streams_) entry.stream->on_tick(Clock::now());
  jobs_.on_tick(Clock::now());
}

bool Registry::reap_children() {
  for (;;) {
    int wait_status = 0;
    const pid_t pid = waitpid(-1, &wait_status, WNOHANG);
    if (pid <= 0) return pid == 0;
    jobs_.on_exit(pid, wait_status);
    for (auto& [id, entry] : streams_) entry.stream->on_exit(pid, wait_status, Clock::now());
  }
}

const Registry::Entry& Registry::entry_of(std::uint64_t id) const {
  const auto found = streams_.find(id);
  if (found != streams_.end()) return found->second;
  throw SpecError(fmt::format("there is no stream {}. \"status\" lists them.", id));
}

const Registry::Entry& Registry::own_entry(Client client, std::uint64_t id) const {
  const Entry& entry = entry_of(id);
  if (entry.client.id == client.id) return entry;
  throw SpecError(
      fmt::format("stream {} belongs to process {}. Close it there.", id, entry.client.pid));
}

}  // namespace stoker
