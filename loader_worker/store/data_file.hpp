#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "common/shm/pulse.hpp"
#include "loader_worker/store/raw_file.hpp"

namespace stoker {

// Another way to a file's bytes than its descriptor. It checks the file's stamp by itself.
class Detour {
 public:
  virtual ~Detour() = default;

  virtual void read(std::uint64_t offset, std::span<std::byte> bytes) = 0;
  // Those bytes may soon be read.
  virtual void expect(std::uint64_t offset, std::uint64_t bytes) = 0;
};

// An open data file, as a worker's main thread reads it: with heartbeats. Copies share it.
class DataFile {
 public:
  DataFile(std::string path, Pulse& pulse);
  DataFile(std::shared_ptr<RawFile> raw, Pulse& pulse, std::shared_ptr<Detour> detour = {})
      : raw_(std::move(raw)), pulse_(&pulse), detour_(std::move(detour)) {}

  RawFile& raw() const { return *raw_; }
  const std::string& path() const { return raw_->path(); }
  std::uint64_t bytes() const { return raw_->bytes(); }
  KnownFile known() const { return {path(), raw_->stamp()}; }

  void read(std::uint64_t offset, std::span<std::byte> bytes);
  // Fewer where the file ends sooner.
  std::string read_up_to(std::uint64_t offset, std::uint64_t count);
  // Otherwise hints are not worth working out.
  bool heeds_hints() const { return detour_ != nullptr; }
  // A hint, for which any place will do.
  void expect(std::uint64_t offset, std::uint64_t count);

  // Whether that byte is in the page cache, if the file system will say.
  std::optional<bool> is_cached(std::uint64_t offset);

  // Brings those bytes into the page cache, as far as the file goes. `offset` starts a huge page.
  void warm(std::uint64_t offset, std::uint64_t count);

  // The whole file, or null if it can't be mapped.
  const std::byte* map();
  const std::byte* mapped() const { return mapping_.get(); }

  // Call after reading, and before using what was read.
  void require_unchanged() {
    if (!detour_) raw_->require_unchanged();
  }

 private:
  void read_part(std::uint64_t offset, std::span<std::byte> part);

  std::shared_ptr<RawFile> raw_;
  Pulse* pulse_;
  std::shared_ptr<Detour> detour_;
  bool tells_what_is_cached_ = true;
  std::shared_ptr<const std::byte> mapping_;
};

// One system call's worth: neighbouring extents, merged.
struct Read {
  DataFile* file = nullptr;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
};

}  // namespace stoker
