// What goes to a device and comes back.
#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "common/shm/segment.hpp"
#include "tests/unit/trainer/backend_fixture.hpp"
#include "trainer/device/program.hpp"
#include "trainer/ops/map.hpp"

namespace stoker::trainer {
namespace {

// From its array 0 to its array 1.
Program copier(Backend& backend, std::size_t words) {
  Graph graph;
  graph.store(graph.leaf({0}, Element::kInt32, {words}), {1});
  return {backend, graph};
}

TEST_P(Conformance, AllocatesZeros) {
  const std::vector<char> zeros(3 << 20);
  std::vector<char> found(zeros.size(), 1);
  backend_->read(backend_->allocate(found.size()).get(), as_writable_bytes(std::span(found)));
  EXPECT_EQ(std::memcmp(found.data(), zeros.data(), zeros.size()), 0);
}

TEST_P(Conformance, ReadsAfterTheWorkThatCameBefore) {
  float* to = upload({-1, -1, -1, -1});
  copier(*backend_, 2).run(std::array<void*, 2>{upload({1, 2}), to + 1}, nullptr);
  EXPECT_EQ(download(to, 4), (Doubles{-1, 1, 2, -1}));
}

// As in training, each upload is issued before the work on the one before it has been awaited.
TEST_P(Conformance, UploadsFromTheRingAndFromElsewhere) {
  // On a GPU, so many that a kernel which didn't wait would overtake their copy.
  const std::size_t words = backend_->computes_on_host() ? 4096 : 1 << 20;
  const std::size_t bytes = words * sizeof(std::uint32_t);
  constexpr std::size_t kBatches = 6;
  const Mapping segment(create_segment(kBatches * bytes).get());
  const std::span ring = segment.bytes().first(kBatches * bytes);
  std::vector<std::uint32_t> numbers(kBatches * words + 1);
  std::iota(numbers.begin(), numbers.end(), 1);
  std::memcpy(ring.data(), &numbers[1], ring.size());
  const std::array<std::span<const std::byte>, 2> sources{ring, as_bytes(std::span(numbers))};

  const std::array results{backend_->allocate(ring.size()), backend_->allocate(ring.size())};
  Program copy = copier(*backend_, words);
  const auto uploader = backend_->uploader(ring, std::array{bytes, bytes});
  for (std::size_t start = 0; start < ring.size(); start += bytes) {
    const std::array fields{sources[0].subspan(start, bytes), sources[1].subspan(start, bytes)};
    uploader->upload(fields);
    const std::vector<const void*> addresses = uploader->receive();
    EXPECT_EQ(addresses[0] == fields[0].data(), backend_->computes_on_host());
    for (std::size_t i = 0; i < fields.size(); ++i) {
      copy.run(std::array<void*, 2>{const_cast<void*>(addresses[i]), results[i].get() + start},
               nullptr);
    }
  }
  std::vector<std::uint32_t> found(kBatches * words);
  for (std::size_t i = 0; i < results.size(); ++i) {
    backend_->read(results[i].get(), as_writable_bytes(std::span(found)));
    EXPECT_EQ(std::memcmp(found.data(), sources[i].data(), ring.size()), 0) << "the field " << i;
  }
}

TEST_P(Conformance, AnswersEachOfTwoStepsUnderWayInTurn) {
  constexpr std::size_t kMostWords = 3000;
  const auto mailbox = backend_->mailbox();
  const std::array<void*, 2> arrays{upload(Doubles(kMostWords)), upload(Doubles(kMostWords))};
  Program copy = copier(*backend_, kMostWords);
  const std::array<std::size_t, 6> lengths{2, 2, 5, kMostWords, 1, 7};
  std::vector<std::uint32_t> words;
  for (std::uint32_t step = 0; step <= lengths.size(); ++step) {
    if (step < lengths.size()) {
      words.assign(lengths[step], step + 1);
      mailbox->send(as_bytes(std::span(words)), arrays[0]);
      std::ranges::fill(words, 0);
      copy.run(arrays, nullptr);
      mailbox->ask_for(arrays[1], lengths[step] * sizeof(std::uint32_t));
    }
    if (step == 0) continue;
    words.assign(lengths[step - 1], step);
    EXPECT_TRUE(std::ranges::equal(mailbox->collect(), as_bytes(std::span(words)))) << step;
  }
}

}  // namespace
}  // namespace stoker::trainer
