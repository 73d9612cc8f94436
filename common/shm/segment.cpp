#include "common/shm/segment.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <boost/interprocess/mapped_region.hpp>
#include <boost/interprocess/shared_memory_object.hpp>
#include <cerrno>
#include <cstring>
#include <random>

#include "common/arithmetic.hpp"
#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

namespace ipc = boost::interprocess;

struct MappableDescriptor {
  ipc::mapping_handle_t get_mapping_handle() const { return {number, false}; }
  int number;
};

bool allocate(int segment, std::uint64_t bytes) {
  // In steps, since a signal undoes the whole of the call that it interrupts.
  constexpr std::uint64_t kStepBytes = 16 * kMiB;
  for (std::uint64_t done = 0; done < bytes;) {
    const std::uint64_t step = std::min(kStepBytes, bytes - done);
    if (fallocate(segment, 0, static_cast<off_t>(done), static_cast<off_t>(step)) == 0) {
      done += step;
    } else if (errno != EINTR) {
      return errno == EOPNOTSUPP && ftruncate(segment, static_cast<off_t>(bytes)) == 0;
    }
  }
  return true;
}

Descriptor create_posix_segment(std::uint64_t bytes) {
  const std::string name = fmt::format("stoker-{}-{:08x}", getpid(), std::random_device{}());
  try {
    const ipc::shared_memory_object object(ipc::create_only, name.c_str(), ipc::read_write,
                                           ipc::permissions(0600));
    ipc::shared_memory_object::remove(name.c_str());
    Descriptor segment(fcntl(object.get_mapping_handle().handle, F_DUPFD_CLOEXEC, 0));
    // Half of a small /dev/shm stays free for the consumer's other libraries.
    struct statvfs space{};
    if (!segment || fstatvfs(segment.get(), &space) != 0) return {};
    if (bytes > space.f_bavail * space.f_frsize / 2 || !allocate(segment.get(), bytes)) return {};
    return segment;
  } catch (const ipc::interprocess_exception&) {
    return {};
  }
}

}  // namespace

Descriptor create_segment(std::uint64_t bytes) {
  if (Descriptor segment = create_posix_segment(bytes)) return segment;
  Descriptor segment = create_growing_segment();
  grow_segment(segment.get(), bytes);
  return segment;
}

Descriptor create_growing_segment() {
  Descriptor segment(memfd_create("stoker", MFD_CLOEXEC));
  if (!segment || fchmod(segment.get(), 0600) != 0) throw_errno("can't create shared memory");
  return segment;
}

void grow_segment(int segment, std::uint64_t bytes) {
  if (allocate(segment, bytes)) return;
  throw Error(fmt::format("can't allocate {} of shared memory: {}. Lower \"memory\".",
                          format_bytes(bytes), std::strerror(errno)));
}

Mapping::Mapping(int segment) {
  struct stat status{};
  if (fstat(segment, &status) != 0) throw_errno("can't map shared memory");
  if (status.st_size == 0) return;
  try {
    const auto region = std::make_shared<ipc::mapped_region>(
        MappableDescriptor{segment}, ipc::read_write, 0, static_cast<std::size_t>(status.st_size));
    bytes_ = {static_cast<std::byte*>(region->get_address()), region->get_size()};
    region_ = region;
  } catch (const ipc::interprocess_exception& error) {
    throw Error(fmt::format("can't map {} of shared memory: {}. Lower \"memory\".",
                            format_bytes(status.st_size), error.what()));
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
