// What all the bare loops have in common.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <fstream>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace bare {

using Clock = std::chrono::steady_clock;
using Numbers = std::span<const std::uint64_t>;

inline constexpr std::size_t kPage = 4096;

void check(bool holds, const char* action);
// In huge pages, and touched.
char* allocate(std::size_t bytes);
std::vector<std::uint64_t> shuffled(std::uint64_t count);
const char* map_file(const std::string& path, bool is_cached);

// The arrays that limit.py has written, in their order. They last for ever.
class Job {
 public:
  explicit Job(const char* path) : file_(path, std::ios::binary) {}

  std::span<const char> bytes();
  Numbers numbers();
  std::uint64_t number() { return numbers().front(); }
  std::string text();

 private:
  std::ifstream file_;
};

// Gzip chunks in a mapped file.
struct Chunks {
  // Returns the end of what it wrote.
  char* inflate(std::uint64_t chunk, char* target) const;
  std::uint64_t count() const { return places.size() / 2; }

  const char* file = nullptr;
  Numbers places;  // each one's offset and size
};

// Whether large copies bypass the processor's caches. Which is faster depends on the machine.
extern bool streams;

// `coming` is the next copy's source.
void copy(char* target, const char* source, std::size_t bytes, const char* coming = nullptr);
// Copies the items at those rows, one after another.
void gather(char* target, const char* source, std::size_t stride, std::size_t bytes, Numbers rows);

// One thread's work.
class Loop {
 public:
  // `samples` are its own, in the order in which they are due.
  Loop(Numbers samples, std::size_t batch_size, std::size_t batch_bytes)
      : samples_(samples),
        batch_size_(batch_size),
        batch_bytes_((batch_bytes + kPage - 1) / kPage * kPage),
        buffers_(allocate(kBuffers * batch_bytes_)) {}
  virtual ~Loop() = default;

  // Makes a batch, or as many as come together. False if there is no more to do.
  virtual bool go_on(Clock::time_point deadline) = 0;

  std::uint64_t samples_made() const { return batches_ * batch_size_; }
  std::span<const char> last_batch() const { return {buffer(batches_ - 1), batch_bytes_}; }

 protected:
  char* buffer(std::uint64_t batch) const { return buffers_ + batch % kBuffers * batch_bytes_; }
  Numbers samples_of(std::uint64_t batch) const {
    return samples_.subspan(batch % (samples_.size() / batch_size_) * batch_size_, batch_size_);
  }

  Numbers samples_;
  std::size_t batch_size_;
  std::uint64_t batches_ = 0;

 private:
  static constexpr std::size_t kBuffers = 2;

  std::size_t batch_bytes_;
  char* buffers_;
};

// Each reads the rest of its job, and returns what makes a thread's loop.
using MakeLoop = std::function<std::unique_ptr<Loop>(Numbers samples)>;
MakeLoop rows_loop(Job& job, std::size_t batch_size, const std::string& method);
MakeLoop episodes_loop(Job& job, std::size_t batch_size);
MakeLoop patches_loop(Job& job, std::size_t batch_size);
MakeLoop sparse_loop(Job& job, std::size_t batch_size);
MakeLoop tokens_loop(Job& job, std::size_t batch_size);

}  // namespace bare
