#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include "client/opening/stream.hpp"

namespace stoker {

// Thrown when a signal's handler has raised. Python's error is already set.
struct Interrupted {};

// A Stream that Python's threads can share, interrupt and close. Its callers hold the GIL.
class SharedStream {
 public:
  SharedStream(std::shared_ptr<DaemonLink> daemon, StreamSpec given, const std::string& gpu = "");

  // A stream on the same daemon, which takes from this one what `keys` don't say.
  std::unique_ptr<SharedStream> derive(const Json& keys, const std::optional<ListedRows>& rows,
                                       const std::filesystem::path& directory) const;

  Batch read(std::uint64_t number);
  // As the pass of batch `number` has them.
  Batch take(std::span<const std::uint64_t> indices, std::uint64_t number);
  void seek(std::uint64_t number);
  StreamStatus stats() const;
  void close();

  // The keys as they were given, with a derived stream's inheritance.
  const StreamSpec& given() const { return given_; }
  const Stream& stream() const { return *require_open()->stream; }

 private:
  struct Open {
    std::shared_ptr<DaemonLink> daemon;
    std::unique_ptr<Stream> stream;
    std::timed_mutex reading;
    std::atomic<bool> is_closed{false};

    void check_interruptions() const;
  };

  std::shared_ptr<Open> require_open() const;
  template <typename Call>
  auto exclusively(Call call);

  StreamSpec given_;
  std::shared_ptr<Open> open_;
};

}  // namespace stoker
