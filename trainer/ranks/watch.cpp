#include "trainer/ranks/watch.hpp"

#include <fmt/format.h>
#include <sys/wait.h>

#include <algorithm>
#include <condition_variable>
#include <csignal>

#include "client/link/outlet.hpp"
#include "common/os/process.hpp"
#include "common/text.hpp"
#include "trainer/fit/stop_signals.hpp"

namespace stoker::trainer {
namespace {

using namespace std::chrono_literals;

constexpr auto kWaitingSlice = 10ms;
constexpr auto kLookInterval = 50ms;
constexpr auto kBeatInterval = 250ms;
// For a main thread to come out of a library, and for another rank's note or exit.
constexpr Seconds kTimeToNotice{2};
constexpr Seconds kTimeToHear{10};

// Its status, if it ends in time.
std::optional<int> reap_child(pid_t child, Seconds patience) {
  for (const Instant start = Clock::now(); Clock::now() - start < patience;) {
    int status = 0;
    const pid_t reaped = waitpid(child, &status, WNOHANG);
    if (reaped != 0) return reaped == child ? std::optional(status) : std::nullopt;
    std::this_thread::sleep_for(1ms);
  }
  return std::nullopt;
}

pid_t parent_at_other_end(const Meeting& meeting, std::size_t rank) {
  return rank > 0 && socket_peer(meeting.links.front().socket()).pid == getppid() ? getppid() : 0;
}

void print_failure(const std::string& message) {
  if (!message.empty()) Outlet(STDERR_FILENO).put(fmt::format("stoker: {}\n", printable(message)));
}

}  // namespace

Watch::Watch(std::size_t rank, Meeting meeting, Seconds timeout, LossListener on_loss)
    : rank_(rank),
      timeout_(timeout),
      parent_(parent_at_other_end(meeting, rank)),
      on_loss_(std::move(on_loss)) {
  for (std::size_t i = 0; i < meeting.links.size(); ++i) {
    peers_.push_back({rank == 0 ? i + 1 : 0, std::move(meeting.links[i]),
                      meeting.children.empty() ? 0 : meeting.children[i]});
  }
  thread_ = std::jthread([this](const std::stop_token& stop) { keep_watch(stop); });
}

void Watch::name_ranks(std::vector<std::string> names) {
  const std::scoped_lock lock(mutex_);
  names_ = std::move(names);
}

std::string Watch::name_of_rank(std::size_t rank) const {
  return fmt::format("rank {}{}", rank, names_.empty() ? "" : " (" + names_[rank] + ")");
}

void Watch::send(std::string_view bytes) {
  const std::scoped_lock lock(mutex_);
  send_all(Note::Kind::kData, bytes);
}

void Watch::send_all(Note::Kind kind, std::string_view bytes) {
  for (Peer& peer : peers_) peer.link.send(kind, bytes);
}

std::vector<std::string> Watch::receive(const std::function<void()>& while_waiting) {
  const DoingScope waiting(this, Doing::kWaiting);
  const auto is_done = [&] {
    return ending_ || std::ranges::none_of(peers_, [](Peer& peer) { return peer.inbox.empty(); });
  };
  while (!wait_until(is_done, kWaitingSlice)) while_waiting();
  throw_if_ending();
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> received;
  for (Peer& peer : peers_) {
    received.push_back(std::move(peer.inbox.front()));
    peer.inbox.pop_front();
  }
  return received;
}

// The waiting thread reads the links itself, which spares each step two switches of thread.
bool Watch::wait_until(const std::function<bool()>& is_done, Seconds patience) {
  const std::scoped_lock lock(mutex_);
  for (const Instant start = Clock::now(); !is_done(); tend(kWaitingSlice.count())) {
    if (Clock::now() - start >= patience) return false;
  }
  return true;
}

void Watch::pulse() {
  if (doing_ == Doing::kWorking) has_pulsed_ = true;
}

Doing Watch::set_doing(Doing doing) {
  has_pulsed_ = true;
  return doing_.exchange(doing);
}

void Watch::throw_if_ending() const {
  if (!is_ending_) return;
  const std::scoped_lock lock(mutex_);
  throw_error(ending_->kind, ending_->message);
}

void Watch::throw_cause_of(const Error& symptom) {
  wait_until([&] { return ending_.has_value(); }, kTimeToHear);
  throw_if_ending();
  throw_error(symptom.kind(), symptom.what());
}

bool Watch::has_lost_a_rank() const {
  const std::scoped_lock lock(mutex_);
  return ending_ && ending_->is_loss;
}

void Watch::hand_over(const std::exception& failure) {
  const auto* ours = dynamic_cast<const Error*>(&failure);
  const ErrorKind kind = ours != nullptr ? ours->kind() : ErrorKind::kOther;
  const std::scoped_lock lock(mutex_);
  send_all(Note::Kind::kFailure, fmt::format("{}{}", static_cast<int>(kind), failure.what()));
}

int Watch::part(int status) {
  thread_ = {};
  set_doing(Doing::kWaiting);
  if (rank_ > 0) {
    wait_until([&] { return ending_.has_value(); }, Seconds::max());
    print_failure(ending_->message);
    return leave();
  }
  ending_ = Ending{.status = status};
  send_all(Note::Kind::kEnd, std::to_string(status));
  // A link that closes with bytes unread may lose those that it has sent.
  const auto has_left = [](const Peer& peer) { return peer.link.is_closed() || peer.is_given_up; };
  wait_until([&] { return std::ranges::all_of(peers_, has_left); }, kTimeToHear);
  return leave();
}

int Watch::leave() {
  for (const Peer& peer : peers_) {
    if (peer.child != 0 && !peer.link.is_closed()) kill(peer.child, SIGKILL);
  }
  for (const Peer& peer : peers_) {
    if (peer.child != 0) reap_child(peer.child, kTimeToNotice);
  }
  return ending_->status;
}

void Watch::keep_watch(const std::stop_token& stop) {
  std::mutex own;
  std::unique_lock sleeping(own);
  std::condition_variable_any alarm;
  while (!alarm.wait_for(sleeping, stop, kLookInterval, [&] { return stop.stop_requested(); })) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) continue;
    tend(0);
    if (!ending_ || Clock::now() - ending_->time < kTimeToNotice) continue;
    // Rank 0 may be at work on a last checkpoint. None follows the loss of a rank, after which any
    // call to a GPU, even to free its memory, may wait for ever.
    const bool may_save = own_.doing == Doing::kWorking && !ending_->is_loss;
    if (rank_ == 0 && own_.since < (may_save ? timeout_ : kTimeToNotice)) continue;
    print_failure(ending_->message);
    if (rank_ == 0) send_all(Note::Kind::kEnd, "1");
    const int status = leave();
    _exit(status < 0 ? 128 - status : status);
  }
}

void Watch::tend(int milliseconds) {
  std::vector<pollfd> watched;
  watched.reserve(peers_.size());
  for (Peer& peer : peers_) {
    // Some may have come with the last of the meeting.
    while (auto note = peer.link.take()) {
      act_on(peer, std::move(*note));
      milliseconds = 0;
    }
    watched.push_back(peer.link.interest());
  }
  poll(watched.data(), watched.size(), milliseconds);
  for (std::size_t i = 0; i < peers_.size(); ++i) {
    if (watched[i].revents == 0) continue;
    Peer& peer = peers_[i];
    peer.link.move_bytes();
    if ((watched[i].revents & POLLIN) != 0) peer.activity.silence = {};
    while (auto note = peer.link.take()) act_on(peer, std::move(*note));
    if (peer.link.is_closed() && !ending_) note_death(peer);
  }
  if (refusal_ && doing_ == Doing::kWaiting) end_with({*refusal_, ErrorKind::kSpec});
  if (Clock::now() - last_look_ >= kLookInterval) keep_time();
}

void Watch::act_on(Peer& peer, Note note) {
  const std::string& bytes = note.bytes;
  switch (note.kind) {
    case Note::Kind::kData: peer.inbox.push_back(std::move(note.bytes)); break;
    case Note::Kind::kBeat:
      peer.activity = {static_cast<Doing>(bytes[0]), Seconds(std::stod(bytes.substr(1)))};
      break;
    case Note::Kind::kSignal: ask_to_stop(std::stoi(bytes)); break;
    case Note::Kind::kFailure: {
      const std::string message = name_of_rank(peer.rank) + ": " + bytes.substr(1);
      const auto kind = static_cast<ErrorKind>(bytes[0] - '0');
      if (kind != ErrorKind::kSpec) return end_with({message, kind});
      if (!refusal_) refusal_ = message;
      break;
    }
    case Note::Kind::kEnd: end_with({.status = std::stoi(bytes)}); break;
    case Note::Kind::kHello: break;
  }
}

void Watch::keep_time() {
  last_look_ = Clock::now();
  const Seconds elapsed = clock_.advance_to(last_look_);
  own_.doing = doing_;
  own_.since = has_pulsed_.exchange(false) ? Seconds{} : own_.since + elapsed;
  for (Peer& peer : peers_) peer.activity.silence += elapsed;
  if (last_look_ - last_beat_ >= kBeatInterval) {
    last_beat_ = last_look_;
    send_all(Note::Kind::kBeat,
             fmt::format("{}{:.2f}", static_cast<char>(own_.doing), own_.since.count()));
  }
  if (rank_ > 0 && caught_stop_signal() != 0 && !std::exchange(has_passed_on_signal_, true))
    send_all(Note::Kind::kSignal, std::to_string(caught_stop_signal()));
  if (!ending_) look_for_hangs();
}

void Watch::look_for_hangs() {
  std::vector<Activity> activities{own_};
  for (const Peer& peer : peers_) activities.push_back(peer.activity);
  const std::optional<Hang> hang = find_hang(activities, timeout_);
  // Only rank 0 sees what all are doing.
  if (!hang || (rank_ > 0 && hang->kind != Hang::Kind::kSilent)) return;
  const std::string time = format_duration(hang->time);
  if (hang->kind == Hang::Kind::kAllWait) {
    return lose(fmt::format("all ranks have waited {} for each other or for a GPU", time), true,
                ". Check the network and the GPUs, or raise --hang-timeout.");
  }
  std::size_t rank = rank_;
  if (hang->index > 0) {
    Peer& peer = peers_[hang->index - 1];
    peer.is_given_up = true;
    rank = peer.rank;
  }
  if (hang->kind == Hang::Kind::kSilent) {
    lose(fmt::format("{} has been silent for {}", name_of_rank(rank), time), true,
         ", which ends all ranks.");
  } else {
    lose(fmt::format("{} has kept the others waiting for {}", name_of_rank(rank), time), true,
         ", which ends all ranks. If it is only slow, raise --hang-timeout.");
  }
  // Nothing else would end the process that started this one.
  if (parent_ == getppid() && parent_ != 0) {
    print_failure(std::exchange(ending_->message, ""));
    kill(parent_, SIGKILL);
  }
}

void Watch::note_death(Peer& peer) {
  const auto status = peer.child != 0 ? reap_child(peer.child, kTimeToNotice) : std::nullopt;
  if (status) peer.child = 0;
  lose(fmt::format("{} {}", name_of_rank(peer.rank), status ? describe_exit(*status) : "has died"),
       false, ", which ends all ranks.");
}

void Watch::lose(const std::string& cause, bool is_hang, std::string_view sequel) {
  if (on_loss_) on_loss_(cause, is_hang);
  end_with(
      {.message = fmt::format("{}{} Continue with --resume.", cause, sequel), .is_loss = true});
}

void Watch::end_with(Ending ending) {
  if (!ending_) ending_ = std::move(ending);
  is_ending_ = true;
}

}  // namespace stoker::trainer
