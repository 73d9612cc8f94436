#include "trainer/ranks/tcp_ring.hpp"

#include <fmt/format.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <list>
#include <span>
#include <sstream>

#include "common/arithmetic.hpp"
#include "common/error.hpp"
#include "trainer/ranks/invitation.hpp"
#include "trainer/ranks/link.hpp"

namespace stoker::trainer {
namespace {

// Up to here the rounds cost more than the bytes, so all values go round once and not twice.
constexpr std::size_t kFewFloats = 1 << 14;
// What is added at a time stays in the core's cache.
constexpr std::size_t kSliceFloats = 1 << 17;
constexpr int kRingDialMilliseconds = 30'000;
constexpr std::size_t kLongestGreetingBytes = 1024;
constexpr std::size_t kMostUnknownCallers = 64;

[[noreturn]] void throw_unreachable(std::size_t rank) {
  throw Error(fmt::format(
      "rank {} is out of reach. Check the network, or name another in STOKER_INTERFACE.", rank));
}

// The caller sends nothing more until all ranks have met, so no value is read along with it.
Link await_caller_with(const std::string& secret, int listener) {
  for (std::list<Link> callers;;) {
    std::vector<pollfd> watched{{listener, POLLIN, 0}};
    for (const Link& caller : callers) watched.push_back(caller.interest());
    poll(watched.data(), watched.size(), -1);
    if (Descriptor caller = accept_caller(listener)) callers.emplace_back(std::move(caller));
    for (Link& caller : callers) {
      caller.move_bytes();
      if (const auto note = caller.take(); note && note->bytes == secret) return std::move(caller);
    }
    callers.remove_if([](const Link& caller) {
      return caller.is_closed() || caller.pending_bytes() > kLongestGreetingBytes;
    });
    if (callers.size() > kMostUnknownCallers) callers.pop_front();
  }
}

// A rank's cores have nothing to spare for work on the side, so each call is done when it returns.
class TcpRing final : public Collectives {
 public:
  explicit TcpRing(const Introduction& ranks) : rank_(ranks.rank), count_(ranks.count) {
    const Descriptor listener = listen_on_any_port(ranks.address);
    if (!listener) throw_errno("cannot listen for the other ranks on " + ranks.address);
    const std::string secret = new_secret();
    const auto cards = ranks.exchange(
        fmt::format("{} {} {}", ranks.address, own_end(listener.get()).port, secret));
    Endpoint next;
    std::string next_secret;
    std::istringstream(cards.at(behind(count_ - 1))) >> next.address >> next.port >> next_secret;
    Descriptor line = dial(next, kRingDialMilliseconds);
    if (!line) throw_unreachable(behind(count_ - 1));
    to_next_.emplace(std::move(line)).send(Note::Kind::kHello, next_secret);
    from_previous_.emplace(await_caller_with(secret, listener.get()));
    ranks.exchange("");
  }

  std::string description() const override { return "TCP"; }

  void add_up(float* values, std::size_t count) override {
    if (count * (count_ - 1) <= kFewFloats) return gather_and_add({values, count});
    for (std::size_t done = 0; done < count; done += kSliceFloats * count_)
      add_in_shares({values + done, std::min(kSliceFloats * count_, count - done)});
  }

  void copy_from_first(float* values, std::size_t count) override {
    for (std::size_t done = 0; done < count; done += kSliceFloats) {
      const std::span slice(values + done, std::min(kSliceFloats, count - done));
      if (rank_ > 0) pass({}, slice);
      if (rank_ + 1 < count_) pass(slice, {});
    }
  }

  void join() override {}

 private:
  std::size_t behind(std::size_t places) const { return (rank_ + count_ - places) % count_; }

  // All add in the order of the ranks, so all get the same bits.
  void gather_and_add(std::span<float> values) {
    heard_.resize(values.size() * count_);
    const auto those_of = [&](std::size_t rank) {
      return std::span(heard_).subspan(rank * values.size(), values.size());
    };
    std::ranges::copy(values, those_of(rank_).begin());
    for (std::size_t round = 0; round + 1 < count_; ++round)
      pass(those_of(behind(round)), those_of(behind(round + 1)));
    std::ranges::copy(those_of(0), values.begin());
    for (std::size_t rank = 1; rank < count_; ++rank) add_to(values, those_of(rank).data());
  }

  // Each share goes round once to be summed, and once more to be copied.
  void add_in_shares(std::span<float> values) {
    const auto share = [&](std::size_t places) {
      const std::size_t start = share_start(values.size(), behind(places), count_);
      return values.subspan(start, share_start(values.size(), behind(places) + 1, count_) - start);
    };
    heard_.resize(std::max(heard_.size(), values.size() / count_ + 1));
    for (std::size_t round = 0; round + 1 < count_; ++round) {
      pass(share(round), std::span(heard_).first(share(round + 1).size()));
      add_to(share(round + 1), heard_.data());
    }
    for (std::size_t round = 0; round + 1 < count_; ++round)
      pass(share((round + count_ - 1) % count_), share(round));
  }

  static void add_to(std::span<float> sums, const float* terms) {
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += terms[i];
  }

  // Both at once, or all would wait to send when the sockets are full.
  void pass(std::span<const float> sent, std::span<float> heard) {
    auto unsent = as_bytes(sent);
    auto room = as_writable_bytes(heard);
    const int out = to_next_->socket();
    const int in = from_previous_->socket();
    while (true) {
      if (!unsent.empty()) {
        unsent = unsent.subspan(
            moved(send(out, unsent.data(), unsent.size(), MSG_NOSIGNAL), behind(count_ - 1)));
      }
      if (!room.empty())
        room = room.subspan(moved(recv(in, room.data(), room.size(), 0), behind(1)));
      if (unsent.empty() && room.empty()) return;
      std::array watched{pollfd{unsent.empty() ? -1 : out, POLLOUT, 0},
                         pollfd{room.empty() ? -1 : in, POLLIN, 0}};
      poll(watched.data(), watched.size(), -1);
    }
  }

  // A break is passed on, so that no rank waits behind it.
  std::size_t moved(ssize_t result, std::size_t neighbour) const {
    if (result > 0) return result;
    if (result < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
    shutdown(to_next_->socket(), SHUT_RDWR);
    shutdown(from_previous_->socket(), SHUT_RDWR);
    throw_unreachable(neighbour);
  }

  std::size_t rank_;
  std::size_t count_;
  std::optional<Link> to_next_;
  std::optional<Link> from_previous_;
  std::vector<float> heard_;
};

}  // namespace

std::unique_ptr<Collectives> connect_in_a_ring(const Introduction& ranks) {
  return std::make_unique<TcpRing>(ranks);
}

}  // namespace stoker::trainer
