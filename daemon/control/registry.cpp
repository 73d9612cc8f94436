#include "daemon/control/registry.hpp"

#include <fmt/format.h>
#include <sys/wait.h>

#include "daemon/host/log.hpp"
#include "daemon/streams/forked_workers.hpp"

namespace stoker {

Registry::Registry(std::optional<ServiceSettings> service) : jobs_(std::move(service), last_id_) {}

CrewPlacement Registry::open_stream(Client client, const CrewRequest& request,
                                    std::vector<Descriptor> segments) {
  const std::size_t expected = kSegmentCount + request.shared_fields.size();
  if (segments.size() != expected) {
    throw Error(fmt::format(
        "the daemon got {} of a stream's {} segments. Raise its limit on open files (ulimit -n).",
        segments.size(), expected));
  }
  if (request.stream) require_owner(client, *request.stream);
  if (request.are_cpus_told) cores_.require_allowed(request.cpus);
  Mapping control(segments[kControlSegment].get());

  auto processes =
      processes_for(client, request, ControlBlock::found_in(control), std::move(segments));
  const std::uint64_t id = request.stream ? *request.stream : ++last_id_;
  if (!request.stream) log_info(fmt::format("{}: opened by process {}", request.name, client.pid));
  auto fresh = std::make_unique<SupervisedStream>(id, client, request, std::move(control),
                                                  std::move(processes), cores_);
  SupervisedStream& stream = *(streams_[id] = std::move(fresh));
  stream.on_tick(Clock::now());
  const auto node = stream.cpus().empty() ? std::nullopt : cores_.node_of(stream.cpus().front());
  return {id, stream.cpus(), node};
}

std::unique_ptr<WorkerProcesses> Registry::processes_for(Client client, const CrewRequest& request,
                                                         const ControlBlock& control,
                                                         std::vector<Descriptor> segments) {
  if (!control.runs_python)
    return std::make_unique<WorkerProcesses>(request.name, std::move(segments));
  const HostCommand command = read_host_command(segments[kHostCommandSegment].get());
  std::shared_ptr<PythonHost>& host = hosts_[client.id][command];
  if (!host) host = std::make_shared<PythonHost>(command);
  return std::make_unique<ForkedWorkers>(request.name, std::move(segments), host,
                                         request.give_up_after);
}

void Registry::close_stream(Client client, std::uint64_t id) {
  require_owner(client, id);
  drop_streams_if([closed = &stream_of(id)](const auto& stream) { return &stream == closed; });
}

std::vector<StreamStatus> Registry::change(std::uint64_t id, const StreamChange& wanted) {
  std::vector<std::uint64_t> ids{id};
  if (jobs_.contains(id)) {
    ids.clear();
    for (const auto& [number, stream] : streams_) {
      if (jobs_.id_of_process(stream->client().pid) == id) ids.push_back(number);
    }
    if (ids.empty()) {
      throw SpecError(
          fmt::format("job {} has no stream open. {}", id,
                      jobs_.status_of(id).is_queued() ? "Wait for its turn." : "Resume it first."));
    }
  }
  for (const std::uint64_t number : ids) stream_of(number).check(wanted);
  std::vector<StreamStatus> streams;
  for (const std::uint64_t number : ids) {
    stream_of(number).change(wanted);
    streams.push_back(stream_status(number));
  }
  return streams;
}

void Registry::drop_client(Client client) {
  drop_streams_if([&](const SupervisedStream& stream) { return stream.client().id == client.id; });
  hosts_.erase(client.id);
  cores_.drop_client(client);
  jobs_.drop_client(client);
}

void Registry::drop_streams_if(const std::function<bool(const SupervisedStream&)>& is_over) {
  std::erase_if(streams_, [&](const auto& item) {
    if (!is_over(*item.second)) return false;
    cores_.drop_stream(item.first);
    return true;
  });
}

DaemonStatus Registry::status() const {
  DaemonStatus status{getpid(), STOKER_VERSION, jobs_.status()};
  for (const auto& [id, stream] : streams_) status.streams.push_back(stream_status(id));
  return status;
}

StreamStatus Registry::stream_status(std::uint64_t id) const {
  StreamStatus status = stream_of(id).status(Clock::now());
  status.job = jobs_.id_of_process(status.consumer_pid);
  return status;
}

void Registry::on_tick() {
  drop_streams_if(&SupervisedStream::is_abandoned);
  for (auto& [id, stream] : streams_) stream->on_tick(Clock::now());
  jobs_.on_tick(Clock::now());
}

bool Registry::reap_children() {
  for (;;) {
    int wait_status = 0;
    const pid_t pid = waitpid(-1, &wait_status, WNOHANG);
    if (pid <= 0) return pid == 0;
    jobs_.on_exit(pid, wait_status);
    for (auto& [id, stream] : streams_) stream->on_exit(pid, wait_status, Clock::now());
  }
}

SupervisedStream& Registry::stream_of(std::uint64_t id) const {
  const auto found = streams_.find(id);
  if (found != streams_.end()) return *found->second;
  throw SpecError(fmt::format("there is no stream {}. \"status\" lists them.", id));
}

void Registry::require_owner(Client client, std::uint64_t id) const {
  const Client owner = stream_of(id).client();
  if (owner.id == client.id) return;
  throw SpecError(fmt::format("stream {} belongs to process {}. Close it there.", id, owner.pid));
}

}  // namespace stoker
