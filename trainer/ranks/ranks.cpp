#include "trainer/ranks/ranks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <map>

#include "common/arithmetic.hpp"
#include "trainer/fit/stop_signals.hpp"
#include "trainer/ranks/tcp_ring.hpp"

namespace stoker::trainer {
namespace {

// A library's wait for other ranks is no sign of life, and its failure seldom the cause.
class WatchedCollectives final : public Collectives {
 public:
  WatchedCollectives(Ranks& ranks, Backend& backend, const Introduction& introduction)
      : ranks_(ranks) {
    watched([&] {
      real_ = backend.connect(introduction);
      if (!real_) real_ = connect_in_a_ring(introduction);
    });
  }

  std::string description() const override { return real_->description(); }
  void add_up(float* values, std::size_t count) override {
    watched([&] { real_->add_up(values, count); });
  }
  void copy_from_first(float* values, std::size_t count) override {
    watched([&] { real_->copy_from_first(values, count); });
  }
  void join() override { real_->join(); }

 private:
  template <typename Call>
  void watched(const Call& call) {
    const DoingScope waiting = ranks_.doing(Doing::kWaiting);
    try {
      call();
    } catch (const Error& error) {
      ranks_.throw_cause_of(error);
    }
  }

  Ranks& ranks_;
  std::unique_ptr<Collectives> real_;
};

// Small whole numbers, whose sums are exact in any order.
void try_out(Collectives& collectives, Backend& backend, const Seat& seat) {
  constexpr std::size_t kFloats = 1 << 12;
  const auto value_of = [](std::size_t rank, std::size_t i) {
    return static_cast<float>((rank + i) % 7);
  };
  std::vector<float> values(2 * kFloats);
  std::vector<float> due(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = value_of(seat.rank, i);
    for (std::size_t rank = 0; rank < (i < kFloats ? seat.count : 1); ++rank)
      due[i] += value_of(rank, i);
  }
  const DeviceArray array = backend.allocate(values.size() * sizeof(float));
  auto* floats = reinterpret_cast<float*>(array.get());
  backend.write(as_bytes(std::span(values)), floats);
  collectives.add_up(floats, kFloats);
  collectives.copy_from_first(floats + kFloats, kFloats);
  collectives.join();
  backend.read(floats, as_writable_bytes(std::span(values)));
  if (values == due) return;
  throw Error(
      fmt::format("{} gives wrong sums over the ranks on {}. Update it, or check the network.",
                  collectives.description(), backend.name()));
}

Seat seat_among_equals(const std::vector<std::string>& texts, std::size_t rank) {
  const auto equals_in = [&](std::size_t end) {
    return static_cast<std::size_t>(std::ranges::count(std::span(texts).first(end), texts[rank]));
  };
  return {equals_in(rank), equals_in(texts.size())};
}

int topology_number(int cpu, const char* name, int fallback) {
  int number = 0;
  std::ifstream file(fmt::format("/sys/devices/system/cpu/cpu{}/topology/{}", cpu, name));
  return file >> number ? number : fallback;
}

}  // namespace

void Ranks::join(Seat seat, Meeting meeting, Seconds hang_timeout, LossListener on_loss) {
  all_ = seat;
  address_ = meeting.address;
  are_one_family_ = !meeting.children.empty();
  if (!leads()) leave_stopping_to_another();
  watch_ = std::make_unique<Watch>(seat.rank, std::move(meeting), hang_timeout, std::move(on_loss));
  watch_->name_ranks(exchange(fmt::format("process {} on {}", getpid(), host_name())));
  are_one_family_ = !take_leaders(are_one_family_ ? "family" : "").empty();
  find_neighbours();
}

void Ranks::find_neighbours() {
  on_machine_ = seat_among_equals(exchange(machine_identity()), rank());
  on_cores_ =
      seat_among_equals(exchange(machine_identity() + format_cpu_list(allowed_cpus())), rank());
  // A stream shares out the cores for its workers by these, which only torchrun sets.
  setenv("LOCAL_RANK", std::to_string(on_machine_.rank).c_str(), 1);
  setenv("LOCAL_WORLD_SIZE", std::to_string(on_machine_.count).c_str(), 1);
}

void Ranks::pretend(Seat seat, bool are_all_here) {
  all_ = seat;
  are_one_family_ = are_all_here;
  if (are_all_here) on_machine_ = on_cores_ = seat;
}

std::vector<std::string> Ranks::receive() {
  return watch_->receive([this] { while_waiting ? while_waiting() : throw_if_asked_to_stop(); });
}

std::string Ranks::take_leaders(std::string own) {
  if (!watch_) return own;
  if (!leads()) return receive().front();
  watch_->send(own);
  return own;
}

std::vector<std::string> Ranks::exchange(const std::string& own) {
  if (!watch_) return {own};
  std::vector<std::string> all;
  if (leads()) {
    all = receive();
    all.insert(all.begin(), own);
  } else {
    watch_->send(own);
  }
  std::string joined;
  for (const std::string& one : all) joined += fmt::format("{} {}", one.size(), one);
  joined = take_leaders(std::move(joined));
  for (std::size_t place = 0; all.size() < count(); place += all.back().size()) {
    const std::size_t start = joined.find(' ', place) + 1;
    all.push_back(joined.substr(start, std::stoul(joined.substr(place, start - place))));
    place = start;
  }
  return all;
}

void Ranks::require_same(const std::string& text, std::string_view what) {
  if (!watch_) return;
  if (leads()) {
    const std::vector<std::string> others = receive();
    for (std::size_t i = 0; i < others.size(); ++i) {
      if (others[i] != text) throw SpecError(fmt::format("rank {} has {}", i + 1, what));
    }
  } else {
    watch_->send(text);
  }
  take_leaders("");
}

std::unique_ptr<Collectives> Ranks::connect(Backend& backend) {
  if (!watch_) return nullptr;
  const Introduction introduction{rank(), count(), address_ == kLoopbackAddress, address_,
                                  [this](const std::string& own) { return exchange(own); }};
  auto collectives = std::make_unique<WatchedCollectives>(*this, backend, introduction);
  const DoingScope waiting = doing(Doing::kWaiting);
  try_out(*collectives, backend, all_);
  return collectives;
}

void Ranks::pulse() {
  if (watch_) watch_->pulse();
}

void Ranks::throw_if_ending() const {
  if (watch_) watch_->throw_if_ending();
}

void Ranks::throw_cause_of(const Error& symptom) {
  require(watch_ != nullptr, "only other ranks are a hidden cause");
  watch_->throw_cause_of(symptom);
}

bool Ranks::hand_over(const std::exception& failure) {
  if (!watch_ || leads()) return false;
  watch_->hand_over(failure);
  return true;
}

int Ranks::part(int status) {
  if (watch_) status = watch_->part(status);
  watch_.reset();
  return status;
}

CpuList share_of_cores(const CpuList& cpus, const Seat& seat) {
  if (seat.count == 1) return cpus;
  std::map<std::pair<int, int>, CpuList> by_core;
  for (const int cpu : cpus) {
    by_core[{topology_number(cpu, "physical_package_id", 0),
             topology_number(cpu, "thread_siblings_list", cpu)}]
        .push_back(cpu);
  }
  std::vector<CpuList> units;
  for (const auto& [core, threads] : by_core) {
    if (by_core.size() >= seat.count) {
      units.push_back(threads);
    } else {
      for (const int cpu : threads) units.push_back({cpu});
    }
  }
  const std::size_t first = share_start(units.size(), seat.rank, seat.count);
  const std::size_t end = std::max(first + 1, share_start(units.size(), seat.rank + 1, seat.count));
  CpuList share;
  for (std::size_t i = first; i < end; ++i)
    share.insert(share.end(), units[i].begin(), units[i].end());
  std::ranges::sort(share);
  return share;
}

}  // namespace stoker::trainer
