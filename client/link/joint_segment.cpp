#include "client/link/joint_segment.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <filesystem>
#include <thread>

#include "common/error.hpp"
#include "common/os/marks.hpp"
#include "common/os/socket.hpp"
#include "common/shm/joint_work.hpp"

namespace stoker {
namespace {

// A mark is a little of the key, the process and the descriptor.
constexpr std::uint64_t kMarkedKeys = 1 << 20;
constexpr std::uint64_t kMarkedProcesses = 1 << 22;
constexpr std::uint64_t kMarkedDescriptors = 1 << 20;
constexpr std::uint64_t kMarksOfKey = kMarkedProcesses * kMarkedDescriptors;

// Of a millisecond each. Whoever is waited for so long may be stopped.
constexpr int kMostNaps = 1000;

void nap() {
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

struct stat status_of_segment(int segment) {
  struct stat status{};
  if (fstat(segment, &status) != 0) throw_errno("can't look at shared memory");
  return status;
}

Descriptor open_private_folder() try {
  return Descriptor(open(common_directory().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
} catch (const Error&) {
  return {};
}

// The numbers may be another PID namespace's, or reused, so nothing is really opened unseen.
Descriptor open_marked(std::uint64_t mark, const std::string& name) {
  const std::string theirs = fmt::format("/proc/{}/fd/{}", mark % kMarksOfKey / kMarkedDescriptors,
                                         mark % kMarkedDescriptors);
  const Descriptor place(open(theirs.c_str(), O_PATH | O_CLOEXEC));
  const std::string ours = fmt::format("/proc/self/fd/{}", place.get());
  std::error_code error;
  if (!place || std::filesystem::read_symlink(ours, error) != "/memfd:" + name + " (deleted)" ||
      status_of_segment(place.get()).st_uid != geteuid()) {
    return {};
  }
  return Descriptor(open(ours.c_str(), O_RDWR | O_CLOEXEC));
}

// Sealed, so that no sharer can take a page from under another.
Descriptor make_sealed(const std::string& name, std::uint64_t bytes) {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || bytes > limit.rlim_cur) return {};
  Descriptor segment(memfd_create(name.c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING));
  const bool is_made = segment && fchmod(segment.get(), 0600) == 0 &&
                       ftruncate(segment.get(), static_cast<off_t>(bytes)) == 0 &&
                       allocate_range(segment.get(), 0, JointWork::kHeadBytes) &&
                       fcntl(segment.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0;
  return is_made ? std::move(segment) : Descriptor();
}

}  // namespace

std::unique_ptr<JointSegment> JointSegment::join(std::uint64_t key, std::uint64_t bytes,
                                                 std::uint32_t sharer) {
  auto joint = std::make_unique<JointSegment>();
  joint->folder_.exchange(open_private_folder());
  const int folder = joint->folder_.get();
  if (folder < 0) return nullptr;
  // So that two who come at once don't both make one. That would be only a waste.
  for (int naps = 0; naps < kMostNaps; ++naps, nap()) {
    if (flock(folder, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) break;
  }
  const std::string name = fmt::format("stoker-shared-{:016x}", key);
  const std::uint64_t first_mark = key % kMarkedKeys * kMarksOfKey;
  for (const std::uint64_t mark : marks_of_others(folder, first_mark, first_mark + kMarksOfKey)) {
    if (joint->descriptor() < 0) joint->segment_.exchange(open_marked(mark, name));
  }
  joint->is_made_here_ = joint->descriptor() < 0;
  if (joint->is_made_here_) joint->segment_.exchange(make_sealed(name, bytes));
  const auto number = static_cast<std::uint64_t>(joint->descriptor());
  const bool has_joined = number < kMarkedDescriptors &&
                          JointWork::enter(joint->descriptor(), sharer) &&
                          set_mark(folder, first_mark + getpid() * kMarkedDescriptors + number);
  flock(folder, LOCK_UN);
  return has_joined ? std::move(joint) : nullptr;
}

std::uint64_t JointSegment::bytes() const {
  return status_of_segment(descriptor()).st_size;
}

std::uint64_t JointSegment::allocated_bytes() const {
  return status_of_segment(descriptor()).st_blocks * S_BLKSIZE;
}

void JointSegment::allocate(std::optional<int> node, HugePages huge_pages) const {
  const std::uint64_t size = bytes();
  if (is_made_here_) return fill_segment(descriptor(), size, node, huge_pages);
  // Its maker may be finding huge pages, which small ones would be in the way of.
  std::uint64_t allocated = 0;
  for (int naps = 0; naps < kMostNaps; ++naps, nap()) {
    const std::uint64_t earlier = std::exchange(allocated, allocated_bytes());
    if (allocated != earlier) naps = 0;
    if (allocated >= size) return;
  }
  grow_segment(descriptor(), size);
}

}  // namespace stoker
