#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <barrier>
#include <random>
#include <thread>

#include "common/error.hpp"
#include "common/os/socket.hpp"
#include "trainer/ranks/network.hpp"
#include "trainer/ranks/tcp_ring.hpp"

namespace stoker::trainer {
namespace {

// Each rank is a thread. `on_card` sees where rank 0 listens, before any rank calls it.
void run_in_a_ring(std::size_t count, const std::function<void(std::size_t, Collectives&)>& work,
                   const std::function<void(const std::string&)>& on_card = {}) {
  std::vector<std::string> said(count);
  std::barrier all(static_cast<std::ptrdiff_t>(count));
  std::vector<std::jthread> ranks;
  ranks.reserve(count);
  for (std::size_t rank = 0; rank < count; ++rank) {
    ranks.emplace_back([&, rank] {
      const auto exchange = [&](const std::string& own) {
        if (on_card && rank == 0 && !own.empty()) on_card(own);
        said[rank] = own;
        all.arrive_and_wait();
        std::vector<std::string> heard = said;
        all.arrive_and_wait();
        return heard;
      };
      work(rank, *connect_in_a_ring({rank, count, true, kLoopbackAddress, exchange}));
    });
  }
}

std::vector<float> floats_of_rank(std::size_t rank, std::size_t size) {
  std::mt19937 random(rank);
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<float> values(size);
  std::generate_n(values.data(), size, [&] { return uniform(random); });
  return values;
}

TEST(TcpRing, AllRanksGetTheSameSumsAndTheFirstsValues) {
  for (const std::size_t count : {2, 3, 5}) {
    for (const std::size_t size : {0, 1, 4097, 16385, (1 << 18) + 1}) {
      std::vector<std::vector<float>> sums(count);
      std::vector<std::vector<float>> copies(count);
      run_in_a_ring(count, [&](std::size_t rank, Collectives& ring) {
        sums[rank] = copies[rank] = floats_of_rank(rank, size);
        ring.add_up(sums[rank].data(), size);
        ring.copy_from_first(copies[rank].data(), size);
      });
      std::vector<float> errors = sums[0];
      for (std::size_t rank = 0; rank < count; ++rank) {
        ASSERT_TRUE(sums[rank] == sums[0]);
        ASSERT_TRUE(copies[rank] == floats_of_rank(0, size));
        std::ranges::transform(errors, floats_of_rank(rank, size), errors.begin(), std::minus());
      }
      ASSERT_TRUE(std::ranges::all_of(errors, [](float error) { return std::abs(error) < 1e-5; }));
    }
  }
}

TEST(TcpRing, ALostRankFailsAllTheOthers) {
  std::barrier failed(3);
  run_in_a_ring(4, [&](std::size_t rank, Collectives& ring) {
    if (rank == 2) return;
    std::vector<float> values(1 << 20);
    EXPECT_THROW(ring.add_up(values.data(), values.size()), Error);
    failed.arrive_and_wait();
  });
}

TEST(TcpRing, CallersWithoutTheSecretAreNoRanks) {
  std::vector<Descriptor> strangers;
  const auto call = [&](const std::string& card) {
    Endpoint endpoint;
    std::istringstream(card) >> endpoint.address >> endpoint.port;
    for (const std::string_view greeting : {"", "hwrong\n"})
      send_some(strangers.emplace_back(dial(endpoint, 60'000)).get(), greeting);
  };
  const auto add = [](std::size_t rank, Collectives& ring) {
    auto value = static_cast<float>(rank + 1);
    ring.add_up(&value, 1);
    EXPECT_EQ(value, 3);
  };
  run_in_a_ring(2, add, call);
}

}  // namespace
}  // namespace stoker::trainer
