#include "loader_worker/store/data_file.hpp"

#include <sys/mman.h>
#include <sys/uio.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <vector>

#include "common/arithmetic.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kBytesBetweenHeartbeats = 1 * kMiB;

}  // namespace

DataFile::DataFile(std::string path, Pulse& pulse) : pulse_(&pulse) {
  pulse.set_place(path, 0);
  pulse.step();
  raw_ = pulse.while_reading([&] { return std::make_shared<RawFile>(std::move(path)); });
}

void DataFile::read(std::uint64_t offset, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const auto part = bytes.first(std::min<std::size_t>(bytes.size(), kBytesBetweenHeartbeats));
    pulse_->set_place(path(), offset);
    pulse_->step(part.size());
    pulse_->while_reading([&] { read_part(offset, part); });
    offset += part.size();
    bytes = bytes.subspan(part.size());
  }
}

void DataFile::read_part(std::uint64_t offset, std::span<std::byte> part) {
  const bool is_within = offset <= bytes() && part.size() <= bytes() - offset;
  if (detour_ && is_within) return detour_->read(offset, part);
  if (pulse_->should_bypass_page_cache() && is_within) {
    static AlignedBuffer bounce;
    const std::uint64_t lead = offset % kDirectAlignment;
    const auto pages = bounce.reserve(round_up(lead + part.size(), kDirectAlignment));
    if (raw_->read_directly(offset - lead, pages)) {
      std::memcpy(part.data(), pages.data() + lead, part.size());
      return;
    }
  }
  raw_->read(offset, part);
  if (!is_within) raw_->require_unchanged();
}

std::string DataFile::read_up_to(std::uint64_t offset, std::uint64_t count) {
  std::string text(std::min(count, bytes() - std::min(offset, bytes())), '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

void DataFile::expect(std::uint64_t offset, std::uint64_t count) {
  if (detour_ && offset < bytes()) detour_->expect(offset, std::min(count, bytes() - offset));
}

std::optional<bool> DataFile::is_cached(std::uint64_t offset) {
  if (!tells_what_is_cached_) return std::nullopt;
  std::byte byte{};
  const iovec target{&byte, 1};
  if (preadv2(raw_->descriptor(), &target, 1, static_cast<off_t>(offset), RWF_NOWAIT) == 1)
    return true;
  if (errno != EOPNOTSUPP && errno != ENOSYS && errno != EINVAL) return false;
  tells_what_is_cached_ = false;
  return std::nullopt;
}

// A fault in such a mapping reads a huge page, in one piece where the file system can.
void DataFile::warm(std::uint64_t offset, std::uint64_t count) {
  constexpr int kPopulateAdvice = 22;  // MADV_POPULATE_READ, since Linux 5.14
  count = std::min(count, bytes() - offset);
  void* address =
      mmap(nullptr, count, PROT_READ, MAP_SHARED, raw_->descriptor(), static_cast<off_t>(offset));
  if (address == MAP_FAILED) return;
  const std::shared_ptr<void> mapping(address, [count](void* start) { munmap(start, count); });
  madvise(address, count, MADV_HUGEPAGE);
  std::vector<std::byte> discarded;
  for (std::uint64_t done = 0; done < count; done += kHugePageBytes) {
    const std::uint64_t step = std::min<std::uint64_t>(kHugePageBytes, count - done);
    pulse_->set_place(path(), offset + done);
    pulse_->step(step);
    const auto populate = [&] {
      return madvise(static_cast<std::byte*>(address) + done, step, kPopulateAdvice) == 0;
    };
    if (pulse_->while_reading(populate)) continue;
    discarded.resize(step);
    read(offset + done, discarded);
  }
}

const std::byte* DataFile::map() {
  if (mapping_) return mapping_.get();
  const std::size_t size = bytes();
  void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, raw_->descriptor(), 0);
  if (address == MAP_FAILED) return nullptr;
  madvise(address, size, MADV_RANDOM);  // a page that was evicted must not bring in megabytes
  mapping_ = {static_cast<const std::byte*>(address),
              [address, size](const std::byte*) { munmap(address, size); }};
  return mapping_.get();
}

}  // namespace stoker
