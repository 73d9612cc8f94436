#include "trainer/ranks/meeting.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>

#include <algorithm>
#include <csignal>
#include <list>
#include <map>
#include <sstream>
#include <thread>

#include "common/error.hpp"
#include "common/os/process.hpp"
#include "common/text.hpp"
#include "trainer/fit/stop_signals.hpp"
#include "trainer/ranks/invitation.hpp"

namespace stoker::trainer {
namespace {

constexpr int kLookMilliseconds = 20;
constexpr int kDialMilliseconds = 2000;
constexpr Seconds kLongestAnswer{5};
constexpr std::size_t kLongestHelloBytes = 1024;
constexpr std::size_t kMostStrangers = 64;
constexpr const char* kIfTheyAreApart =
    R"(All tasks must train one job, whose "output" they all see, or else the folder STOKER_RENDEZVOUS. For a model on each task, set "world_size" to 1.)";

// Rank 0's side.
class Reception {
 public:
  explicit Reception(const Appointment& appointment)
      : appointment_(appointment), place_(appointment.output, appointment.launch) {
    if (!listen_on(kLoopbackAddress)) throw_errno("the ranks cannot meet on the loopback");
    place_.publish(invitation_);
  }

  Meeting hold() {
    try {
      for (const Instant start = Clock::now(); guests_.size() + 1 < appointment_.count; look()) {
        throw_if_asked_to_stop();
        if (Clock::now() - start > appointment_.patience) give_up();
      }
    } catch (const Error& error) {
      for (auto& [rank, link] : guests_) link.send(Note::Kind::kFailure, error.what());
      throw;
    }
    return see_off();
  }

 private:
  bool listen_on(const std::string& address) {
    Descriptor listener = listen_on_any_port(address);
    if (!listener) return false;
    invitation_.endpoints.push_back(own_end(listener.get()));
    listeners_.push_back(std::move(listener));
    return true;
  }

  void look() {
    if (listeners_.size() == 1 && place_.has_distant_caller()) {
      for (const std::string& address : outward_addresses()) listen_on(address);
      if (listeners_.size() == 1) {
        throw Error(
            "a rank is on another machine, and that of rank 0 has no network. Check that, and "
            "STOKER_INTERFACE.");
      }
      place_.publish(invitation_);
    }
    std::vector<pollfd> watched;
    watched.reserve(listeners_.size() + callers_.size());
    for (const Descriptor& listener : listeners_) watched.push_back({listener.get(), POLLIN, 0});
    for (const Link& caller : callers_) watched.push_back(caller.interest());
    poll(watched.data(), watched.size(), kLookMilliseconds);
    for (const Descriptor& listener : listeners_) {
      if (Descriptor caller = accept_caller(listener.get()))
        callers_.emplace_back(std::move(caller));
    }
    callers_.remove_if([this](Link& caller) { return is_dealt_with(caller); });
    while (callers_.size() > appointment_.count + kMostStrangers) callers_.pop_front();
  }

  bool is_dealt_with(Link& caller) {
    caller.move_bytes();
    const std::optional<Note> hello = caller.take();
    if (!hello) return caller.is_closed() || caller.pending_bytes() > kLongestHelloBytes;
    std::string password;
    std::string version;
    std::size_t rank = 0;
    std::size_t count = 0;
    std::istringstream(hello->bytes) >> password >> version >> rank >> count;
    if (password != invitation_.password) return true;
    caller.send(Note::Kind::kHello, invitation_.answer);
    if (version != STOKER_VERSION || count != appointment_.count) {
      throw Error(fmt::format(
          "rank {} is one of {} with Stoker {}, but rank 0 is one of {} with {}. Start all alike.",
          rank, count, version, appointment_.count, STOKER_VERSION));
    }
    // One that found the answer too slow has hung up, and called again.
    if (const auto known = guests_.find(rank); known != guests_.end()) {
      known->second.move_bytes();
      if (!known->second.is_closed()) {
        throw Error(fmt::format(
            R"(two tasks say that they are rank {}. Give each run an "output" of its own.)", rank));
      }
    }
    guests_.insert_or_assign(rank, std::move(caller));
    return true;
  }

  [[noreturn]] void give_up() const {
    std::size_t first = 1;
    while (guests_.contains(first)) ++first;
    const std::size_t others = appointment_.count - guests_.size() - 2;
    throw Error(fmt::format("rank {}{} of {} did not come within {}. {}", first,
                            others > 0 ? fmt::format(" and {} more", others) : "",
                            appointment_.count, format_duration(appointment_.patience),
                            kIfTheyAreApart));
  }

  // Those that came by the loopback take the address that a distant one found.
  Meeting see_off() {
    Meeting meeting;
    for (const auto& [rank, link] : guests_) {
      const std::string address = own_end(link.socket()).address;
      if (address != kLoopbackAddress) meeting.address = address;
    }
    for (auto& [rank, link] : guests_) {
      const std::string address = other_end(link.socket()).address;
      link.send(Note::Kind::kHello, address == kLoopbackAddress ? meeting.address : address);
      meeting.links.push_back(std::move(link));
    }
    return meeting;
  }

  const Appointment& appointment_;
  MeetingPlace place_;
  Invitation invitation_ = Invitation::with_new_secrets();
  std::vector<Descriptor> listeners_;
  std::list<Link> callers_;
  std::map<std::size_t, Link> guests_;
};

std::optional<Note> note_within(Link& link, Seconds patience) {
  for (const Instant start = Clock::now(); Clock::now() - start < patience;) {
    throw_if_asked_to_stop();
    if (auto note = link.await(kLookMilliseconds); note || link.is_closed()) return note;
  }
  return std::nullopt;
}

std::vector<Endpoint> endpoints_to_try(const Invitation& invitation) {
  std::vector<Endpoint> endpoints = invitation.endpoints;
  if (invitation.loopback == loopback_identity()) return {endpoints.front()};
  // Every machine may have the same one for its containers.
  std::vector<std::string> own = outward_addresses();
  own.emplace_back(kLoopbackAddress);
  std::erase_if(endpoints, [&](auto& one) { return std::ranges::count(own, one.address) > 0; });
  return endpoints;
}

std::optional<Link> call_first_rank(const Invitation& invitation, const Appointment& appointment) {
  for (const Endpoint& endpoint : endpoints_to_try(invitation)) {
    Descriptor line = dial(endpoint, kDialMilliseconds);
    if (!line) continue;
    Link link(std::move(line));
    link.send(Note::Kind::kHello, fmt::format("{} {} {} {}", invitation.password, STOKER_VERSION,
                                              appointment.rank, appointment.count));
    const std::optional<Note> answer = note_within(link, kLongestAnswer);
    if (answer && answer->bytes == invitation.answer) return link;
  }
  return std::nullopt;
}

Meeting await_the_others(Link link, const Appointment& appointment) {
  const std::optional<Note> word = note_within(link, appointment.patience + kLongestAnswer);
  if (!word) throw Error("rank 0 ended or hung before all ranks had met. See its output.");
  if (word->kind == Note::Kind::kFailure) throw Error(word->bytes);
  Meeting meeting{.address = word->bytes};
  meeting.links.push_back(std::move(link));
  return meeting;
}

}  // namespace

Meeting meet_other_tasks(const Appointment& appointment) {
  if (appointment.rank == 0) return Reception(appointment).hold();
  const MeetingPlace place(appointment.output, appointment.launch);
  // Many ranks would keep a file server busy.
  const auto pause = std::chrono::milliseconds(kLookMilliseconds + appointment.count);
  bool was_invited = false;
  for (const Instant start = Clock::now(); Clock::now() - start < appointment.patience;) {
    throw_if_asked_to_stop();
    for (const Invitation& invitation : place.read()) {
      was_invited = true;
      if (auto link = call_first_rank(invitation, appointment))
        return await_the_others(std::move(*link), appointment);
    }
    std::this_thread::sleep_for(pause);
  }
  throw Error(fmt::format(
      "rank {} {} within {}. {}", appointment.rank,
      was_invited ? "could not reach rank 0"
                  : "found no word of rank 0 at " + place.parent().string(),
      format_duration(appointment.patience),
      was_invited ? "See its output, check the firewall, or name a network in STOKER_INTERFACE."
                  : kIfTheyAreApart));
}

Meeting start_other_ranks(std::size_t count, std::vector<std::string> arguments) {
  Meeting meeting;
  arguments.insert(arguments.begin(), {"--rank", ""});
  for (std::size_t rank = 1; rank < count; ++rank) {
    auto [ours, theirs] = socket_pair();
    const int passed = theirs.get();
    arguments[1] = std::to_string(rank);
    meeting.children.push_back(
        spawn_process(sibling_program("stoker-trainer"), arguments,
                      {.descriptors = {&passed, 1}, .parent_death_signal = SIGKILL}));
    meeting.links.emplace_back(std::move(ours));
  }
  return meeting;
}

Meeting meet_parent() {
  if (fcntl(kFirstPassedDescriptor, F_SETFD, FD_CLOEXEC) != 0)
    throw SpecError("--rank is for the trainer's own use. Use --ranks.");
  // From here on it ends as its link closes, which one that is stopped would never see.
  prctl(PR_SET_PDEATHSIG, SIGCONT);
  Meeting meeting;
  meeting.links.emplace_back(Descriptor(kFirstPassedDescriptor));
  return meeting;
}

}  // namespace stoker::trainer
