#include "trainer/cuda/cuda_mailbox.hpp"

#include <algorithm>
#include <bit>
#include <list>

#include "trainer/cuda/handles.hpp"

namespace stoker::trainer {
namespace {

constexpr std::size_t kLeastLetterBytes = 4096;

// Letters are made in the first steps, and then go round.
class CudaMailbox final : public Mailbox {
 public:
  explicit CudaMailbox(cudaStream_t stream) : stream_(stream) {}
  CudaMailbox(const CudaMailbox&) = delete;
  CudaMailbox& operator=(const CudaMailbox&) = delete;
  // No letter may be on its way when it is freed.
  ~CudaMailbox() override { static_cast<void>(cudaStreamSynchronize(stream_)); }

  void send(std::span<const std::byte> message, void* destination) override {
    const Letter& letter = post(message.size(), false);
    std::ranges::copy(message, letter.contents.begin());
    check(cudaMemcpyAsync(destination, letter.contents.data(), message.size(),
                          cudaMemcpyHostToDevice, stream_),
          "receive a step's numbers");
  }

  void ask_for(const void* source, std::size_t bytes) override {
    const Letter& letter = post(bytes, true);
    check(cudaMemcpyAsync(letter.contents.data(), source, bytes, cudaMemcpyDeviceToHost, stream_),
          "send a step's results");
    check(cudaEventRecord(letter.answered.get(), stream_), "mark a step's end");
  }

  // All that was posted before that answer has arrived too.
  std::span<const std::byte> collect() override {
    const auto answer = std::ranges::find_if(posted_, &Letter::is_answer);
    require(answer != posted_.end(), "an answer was asked for");
    check(cudaEventSynchronize(answer->answered.get()), "finish a step");
    spare_.splice(spare_.end(), posted_, posted_.begin(), std::next(answer));
    return answer->contents;
  }

 private:
  struct Letter {
    std::size_t capacity;
    LockedMemory memory = allocate_locked(capacity);
    CudaEvent answered = create_event();
    std::span<std::byte> contents;
    bool is_answer = false;
  };

  const Letter& post(std::size_t bytes, bool is_answer) {
    const std::size_t capacity = std::bit_ceil(std::max(bytes, kLeastLetterBytes));
    auto letter = std::ranges::find(spare_, capacity, &Letter::capacity);
    if (letter == spare_.end()) letter = spare_.insert(letter, Letter{capacity});
    letter->contents = {static_cast<std::byte*>(letter->memory.get()), bytes};
    letter->is_answer = is_answer;
    posted_.splice(posted_.end(), spare_, letter);
    return *letter;
  }

  cudaStream_t stream_;
  std::list<Letter> posted_;  // in the stream's order
  std::list<Letter> spare_;
};

}  // namespace

std::unique_ptr<Mailbox> make_cuda_mailbox(cudaStream_t stream) {
  return std::make_unique<CudaMailbox>(stream);
}

}  // namespace stoker::trainer
