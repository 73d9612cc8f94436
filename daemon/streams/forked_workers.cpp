#include "daemon/streams/forked_workers.hpp"

#include <fcntl.h>
#include <array>
#include <csignal>
#include "common/error.hpp"
#include "common/os/process.hpp"

namespace stoker {
namespace {

// PyTorch alone takes a minute to import from some shared file systems.
constexpr Seconds kLeastImportPatience{120};

}  // namespace

ForkedWorkers::ForkedWorkers(std::string stream_name, std::vector<Descriptor> segments,
                             std::shared_ptr<PythonHost> host, Seconds give_up_after)
    : WorkerProcesses(std::move(stream_name), std::move(segments)),
      host_(std::move(host)),
      patience_(std::max(give_up_after, kLeastImportPatience)) {}

std::optional<pid_t> ForkedWorkers::spawn(std::uint32_t worker) {
  host_->take_answers(patience_);
  Place& place = places_[worker];
  if (!place.order) order_for(worker, place);
  if (!place.order || (!place.order->worker && place.order->failure.empty())) return std::nullopt;
  const auto answered = std::exchange(place.order, nullptr);
  if (!answered->worker) throw Error(answered->failure);
  if (!is_unreaped_child(*answered->worker))
    throw Error("Python's workers end as they start. See their own message.");
  place.group_kill.aim_at_group(*answered->worker);
  take_seat(*answered->worker, worker);
  return answered->worker;
}

void ForkedWorkers::order_for(std::uint32_t worker, Place& place) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) throw_errno("can't start a worker");
  place.stacks = Descriptor(ends[0]);
  const Descriptor theirs(ends[1]);
  std::vector<int> passed = descriptors();
  passed.push_back(theirs.get());
  place.order = host_->order(worker, passed);
}

void ForkedWorkers::kill(pid_t pid) {
  ::kill(pid, SIGKILL);
  on_exit(pid);
}

// A group's number is not reused while it has members.
void ForkedWorkers::on_exit(pid_t pid) {
  killpg(pid, SIGKILL);
}

void ForkedWorkers::ask_for_stack(pid_t pid) {
  ::kill(pid, stack_signal());
}

std::string ForkedWorkers::read_stack(std::uint32_t worker) {
  std::string text(1 << 16, '\0');  // all that a pipe holds
  const ssize_t bytes = read(places_[worker].stacks.get(), text.data(), text.size());
  text.resize(std::max<ssize_t>(bytes, 0));
  return text;
}

}  // namespace stoker
