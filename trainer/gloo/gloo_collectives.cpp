#include <gloo/allreduce.h>
#include <gloo/broadcast.h>
#include <gloo/common/error.h>
#include <gloo/config.h>
#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>
#include <sched.h>

#include <algorithm>
#include <future>
#include <map>

#include "common/error.hpp"
#include "trainer/device/gloo_module.hpp"

namespace stoker::trainer {
namespace {

// The ranks watch each other, and can say which of them is late.
constexpr std::chrono::hours kNoDeadline{1000};
constexpr std::size_t kFewFloats = 1 << 14;

template <typename Calls>
void call_gloo(const Calls& calls) {
  const auto fail = [](const std::exception& error) {
    throw Error(std::string("Gloo could not reach another rank: ") + error.what() +
                ". Check the network, or name another in GLOO_SOCKET_IFNAME.");
  };
  try {
    calls();
  } catch (const gloo::Exception& error) {
    fail(error);
  } catch (const gloo::EnforceNotMet& error) {
    fail(error);
  }
}

// While they connect, all ranks set keys in step, and get a key only after setting their own like.
class ExchangedStore final : public gloo::rendezvous::Store {
 public:
  explicit ExchangedStore(const Introduction& ranks) : ranks_(ranks) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    const std::vector<std::string> keys = ranks_.exchange(key);
    const std::vector<std::string> values = ranks_.exchange({data.begin(), data.end()});
    for (std::size_t i = 0; i < keys.size(); ++i)
      values_[keys[i]].assign(values[i].begin(), values[i].end());
  }

  std::vector<char> get(const std::string& key) override { return values_.at(key); }
  using Store::wait;
  void wait(const std::vector<std::string>& /*keys*/) override {}

 private:
  const Introduction& ranks_;
  std::map<std::string, std::vector<char>> values_;
};

// Its thread spins on a lock that a caller holds while it sends. If waking it could preempt that
// caller, it would spin for a whole time slice, so it is made by a thread whose policy forbids
// that.
std::shared_ptr<gloo::transport::Device> open_tcp_device(const std::string& address) {
  const auto open = [&] {
    const sched_param no_priority{};
    sched_setscheduler(0, SCHED_BATCH, &no_priority);
    return gloo::transport::tcp::CreateDevice(address.c_str());
  };
  return std::async(std::launch::async, open).get();
}

void add_floats(void* sums, const void* left, const void* right, std::size_t count) {
  const auto* first = static_cast<const float*>(left);
  std::transform(first, first + count, static_cast<const float*>(right), static_cast<float*>(sums),
                 std::plus());
}

// A rank's cores have nothing to spare for work on the side, so each call is done when it returns.
class GlooCollectives final : public Collectives {
 public:
  explicit GlooCollectives(const Introduction& ranks)
      : context_(std::make_shared<gloo::rendezvous::Context>(static_cast<int>(ranks.rank),
                                                             static_cast<int>(ranks.count))) {
    call_gloo([&] {
      auto device = open_tcp_device(ranks.address);
      ExchangedStore store(ranks);
      context_->setTimeout(kNoDeadline);
      context_->connectFullMesh(store, device);
    });
  }

  std::string description() const override {
    return "Gloo " + std::to_string(GLOO_VERSION_MAJOR) + "." + std::to_string(GLOO_VERSION_MINOR);
  }

  void add_up(float* values, std::size_t count) override {
    call_gloo([&] {
      gloo::AllreduceOptions options(context_);
      options.setOutput(values, count);
      // A ring has a round for each rank, which is all that a few values wait for.
      if (count <= kFewFloats) options.setAlgorithm(gloo::AllreduceOptions::Algorithm::BCUBE);
      options.setReduceFunction(add_floats);
      options.setTag(calls_++);
      gloo::allreduce(options);
    });
  }

  void copy_from_first(float* values, std::size_t count) override {
    call_gloo([&] {
      gloo::BroadcastOptions options(context_);
      options.setOutput(values, count);
      options.setRoot(0);
      options.setTag(calls_++);
      gloo::broadcast(options);
    });
  }

  void join() override {}

 private:
  std::shared_ptr<gloo::rendezvous::Context> context_;
  std::uint32_t calls_ = 0;
};

}  // namespace
}  // namespace stoker::trainer

const char* stoker_module_version() {
  return STOKER_VERSION;
}

stoker::trainer::Collectives* stoker_gloo_connect(const stoker::trainer::Introduction& ranks) {
  return new stoker::trainer::GlooCollectives(ranks);
}
