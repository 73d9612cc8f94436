#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "client/opening/stream.hpp"
#include "python/native/shared_open.hpp"

namespace stoker {

// Starts the name of a field that is added to tell `map` how much of a ragged one is real.
inline constexpr std::string_view kExtentPrefix = "<extent of> ";

// A Stream that Python's threads can share, interrupt and close. Its callers hold the GIL.
class SharedStream {
 public:
  SharedStream(std::shared_ptr<DaemonLink> daemon, StreamSpec given, bool adds_extents,
               const std::string& gpu = "");

  // A stream on the same daemon, which takes from this one what `keys` don't say.
  std::unique_ptr<SharedStream> derive(const Json& keys, const std::optional<ListedRows>& rows,
                                       const std::filesystem::path& directory,
                                       bool adds_extents) const;

  Batch read(std::uint64_t number);
  // As the pass of batch `number` has them.
  Batch take(std::span<const std::uint64_t> indices, std::uint64_t number);
  void seek(std::uint64_t number);
  StreamStatus stats() const { return open_.stats(); }
  void close();

  // The keys as they were given, with a derived stream's inheritance.
  const StreamSpec& given() const { return given_; }
  const Stream& stream() const { return open_.get(); }

 private:
  StreamSpec given_;
  std::shared_ptr<DaemonLink> daemon_;
  SharedOpen<Stream> open_;
};

}  // namespace stoker
