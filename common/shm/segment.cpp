#include "common/shm/segment.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <boost/interprocess/mapped_region.hpp>
#include <boost/interprocess/shared_memory_object.hpp>
#include <cerrno>
#include <cstring>
#include <random>

#include "common/arithmetic.hpp"
#include "common/error.hpp"
#include "common/os/clock.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

namespace ipc = boost::interprocess;

struct MappableDescriptor {
  ipc::mapping_handle_t get_mapping_handle() const { return {number, false}; }
  int number;
};

constexpr int kCollapseAdvice = 25;  // MADV_COLLAPSE, since Linux 6.1

// Address space that starts on a huge page's boundary, or null. Only there can one be mapped whole.
void* reserve_aligned(std::size_t bytes) {
  if (bytes < kHugePageBytes) return nullptr;
  bytes = round_up(bytes, getpagesize());
  void* room = mmap(nullptr, bytes + kHugePageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return nullptr;
  const std::size_t lead = -reinterpret_cast<std::uintptr_t>(room) % kHugePageBytes;
  std::byte* start = static_cast<std::byte*>(room) + lead;
  if (lead > 0) munmap(room, lead);
  munmap(start + bytes, kHugePageBytes - lead);
  return start;
}

std::size_t size_of_segment(int segment) {
  struct stat status{};
  if (fstat(segment, &status) != 0) throw_errno("can't map shared memory");
  return status.st_size;
}

// Gives a segment with holes huge pages, for as long as the kernel finds them readily. Every
// process then has a five-hundredth of the page faults, and random rows miss the TLB less.
void take_huge_pages(int segment, std::uint64_t bytes, HugePages wish) {
  constexpr std::uint64_t kStepBytes = 4 * kHugePageBytes;
  // Small pages, with their faults, come at about 2 GB/s.
  const Seconds grace{wish == HugePages::kIfReady ? 0.01 : 0.25};
  const double least_rate = wish == HugePages::kIfReady ? 2e9 : 2.5e8;
  bytes = round_down(bytes, kHugePageBytes);
  if (bytes == 0) return;
  if (size_of_segment(segment) < bytes && ftruncate(segment, static_cast<off_t>(bytes)) != 0)
    return;
  const Mapping mapping(segment);
  const Instant start = Clock::now();
  for (std::uint64_t done = 0; done < bytes; done += kStepBytes) {
    if (Clock::now() - start > grace + Seconds(static_cast<double>(done) / least_rate)) return;
    const std::uint64_t step = std::min(kStepBytes, bytes - done);
    // The kernel collapses no range that has no page.
    for (std::uint64_t at = done; at < done + step; at += kHugePageBytes) {
      if (fallocate(segment, 0, static_cast<off_t>(at), 1) != 0) return;
    }
    if (madvise(mapping.bytes().data() + done, step, kCollapseAdvice) != 0 && errno != EAGAIN)
      return;
  }
}

// The policy stays with the segment. Where it is forbidden, or numactl has set one, nothing
// changes.
void prefer_node(int segment, std::uint64_t bytes, std::optional<int> node) {
  std::array<std::uint64_t, 16> nodes{};
  int policy = MPOL_DEFAULT;
  if (!node || *node < 0 || *node >= 1024 || bytes == 0) return;
  if (syscall(SYS_get_mempolicy, &policy, nullptr, 0, nullptr, 0) != 0 || policy != MPOL_DEFAULT)
    return;
  if (ftruncate(segment, static_cast<off_t>(bytes)) != 0) return;
  nodes.at(*node / 64) = std::uint64_t{1} << (*node % 64);
  const Mapping mapping(segment);
  syscall(SYS_mbind, mapping.bytes().data(), bytes, MPOL_PREFERRED, nodes.data(), 1024 + 1, 0);
}

Descriptor create_posix_segment(std::uint64_t bytes, std::optional<int> node,
                                HugePages huge_pages) {
  const std::string name = fmt::format("stoker-{}-{:08x}", getpid(), std::random_device{}());
  try {
    const ipc::shared_memory_object object(ipc::create_only, name.c_str(), ipc::read_write,
                                           ipc::permissions(0600));
    ipc::shared_memory_object::remove(name.c_str());
    Descriptor segment(fcntl(object.get_mapping_handle().handle, F_DUPFD_CLOEXEC, 0));
    // Half of a small /dev/shm stays free for the consumer's other libraries.
    struct statvfs space{};
    if (!segment || fstatvfs(segment.get(), &space) != 0) return {};
    if (bytes > space.f_bavail * space.f_frsize / 2) return {};
    prefer_node(segment.get(), bytes, node);
    take_huge_pages(segment.get(), bytes, huge_pages);
    return allocate_range(segment.get(), 0, bytes) ? std::move(segment) : Descriptor();
  } catch (const ipc::interprocess_exception&) {
    return {};
  }
}

}  // namespace

bool allocate_range(int segment, std::uint64_t offset, std::uint64_t bytes) {
  // In steps, since a signal undoes the whole of the call that it interrupts.
  constexpr std::uint64_t kStepBytes = 16 * kMiB;
  for (std::uint64_t done = 0; done < bytes;) {
    const std::uint64_t step = std::min(kStepBytes, bytes - done);
    if (fallocate(segment, 0, static_cast<off_t>(offset + done), static_cast<off_t>(step)) == 0) {
      done += step;
    } else if (errno != EINTR) {
      return errno == EOPNOTSUPP && ftruncate(segment, static_cast<off_t>(offset + bytes)) == 0;
    }
  }
  return true;
}

Descriptor create_segment(std::uint64_t bytes, std::optional<int> node, HugePages huge_pages) {
  if (Descriptor segment = create_posix_segment(bytes, node, huge_pages)) return segment;
  Descriptor segment = create_growing_segment();
  fill_segment(segment.get(), bytes, node, huge_pages);
  return segment;
}

void fill_segment(int segment, std::uint64_t bytes, std::optional<int> node, HugePages huge_pages) {
  prefer_node(segment, bytes, node);
  take_huge_pages(segment, bytes, huge_pages);
  grow_segment(segment, bytes);
}

Descriptor create_growing_segment() {
  Descriptor segment(memfd_create("stoker", MFD_CLOEXEC));
  if (!segment || fchmod(segment.get(), 0600) != 0) throw_errno("can't create shared memory");
  return segment;
}

void grow_segment(int segment, std::uint64_t bytes) {
  if (allocate_range(segment, 0, bytes)) return;
  throw Error(fmt::format("can't allocate {} of shared memory: {}. Lower \"memory\".",
                          format_bytes(bytes), std::strerror(errno)));
}

void empty_segment(int segment) {
  if (ftruncate(segment, 0) != 0) throw_errno("can't free shared memory");
}

Mapping::Mapping(int segment) : Mapping(segment, 0, size_of_segment(segment)) {}

Mapping::Mapping(int segment, std::uint64_t offset, std::size_t size) {
  if (size == 0) return;
  void* place = reserve_aligned(size);
  try {
    const auto region = std::make_shared<ipc::mapped_region>(
        MappableDescriptor{segment}, ipc::read_write, static_cast<ipc::offset_t>(offset), size,
        place, place != nullptr ? MAP_FIXED : ipc::default_map_options);
    bytes_ = {static_cast<std::byte*>(region->get_address()), region->get_size()};
    region_ = region;
  } catch (const ipc::interprocess_exception& error) {
    if (place != nullptr) munmap(place, size);
    throw Error(fmt::format("can't map {} of shared memory: {}. Lower \"memory\".",
                            format_bytes(size), error.what()));
  }
}

void Mapping::switch_to(int segment) const {
  require(mmap(bytes_.data(), bytes_.size(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
               segment, 0) != MAP_FAILED,
          "a mapping can be replaced by one of its own size");
}

void write_document(int segment, std::span<const std::uint8_t> document) {
  const std::uint64_t size = document.size();
  grow_segment(segment, sizeof size + size);
  const Mapping mapping(segment);
  std::memcpy(mapping.bytes().data(), &size, sizeof size);
  std::memcpy(mapping.bytes().data() + sizeof size, document.data(), size);
}

std::span<const std::uint8_t> document_in(const Mapping& mapping) {
  const auto bytes = mapping.as<const std::uint8_t>();
  require(bytes.size() >= sizeof(std::uint64_t), "a document is written before it is read");
  const std::uint64_t size = mapping.as<const std::uint64_t>().front();
  require(size <= bytes.size() - sizeof size, "a document fits its segment");
  return bytes.subspan(sizeof size, size);
}

}  // namespace stoker
