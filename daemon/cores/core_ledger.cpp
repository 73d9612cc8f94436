#include "daemon/cores/core_ledger.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>

#include "common/error.hpp"
#include "common/os/socket.hpp"

namespace stoker {
namespace {

constexpr off_t kTurnByte = 0;
constexpr off_t kBytesPerProcess = 256;
constexpr off_t kRangeBytes = kBytesPerProcess << 22;  // Linux has no higher process number

off_t trainers_range(int cpu) {
  return (1 + 2 * off_t{cpu}) * kRangeBytes;
}

off_t workers_range(int cpu) {
  return trainers_range(cpu) + kRangeBytes;
}

bool set_lock(int file, short type, off_t start, off_t bytes = 1) {
  const struct flock lock{.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = bytes};
  return fcntl(file, F_SETLK, &lock) == 0;
}

// The kernel names any one of the locks in a range.
std::uint32_t bytes_held_by_others(int file, off_t start, off_t end) {
  struct flock lock{
      .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = start, .l_len = end - start};
  if (start >= end || fcntl(file, F_GETLK, &lock) != 0 || lock.l_type == F_UNLCK || lock.l_len == 0)
    return 0;
  return lock.l_len + bytes_held_by_others(file, start, lock.l_start) +
         bytes_held_by_others(file, lock.l_start + lock.l_len, end);
}

Descriptor open_ledger() {
  try {
    const auto path = common_directory() / "cores.lock";
    return Descriptor(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

CoreLedger::CoreLedger() : file_(open_ledger()) {}

void CoreLedger::add_others(const Topology& machine, Occupancy& occupancy) const {
  const auto add = [&](Tenants& tenants, int cpu, off_t range) {
    if (const auto count = bytes_held_by_others(file_.get(), range, range + kRangeBytes))
      tenants[cpu] += count;
  };
  for (const Cpu& cpu : machine) {
    add(occupancy.trainers, cpu.number, trainers_range(cpu.number));
    add(occupancy.workers, cpu.number, workers_range(cpu.number));
  }
}

void CoreLedger::publish(const Occupancy& ours) {
  std::map<off_t, off_t> wanted;
  const auto want = [&](off_t range, std::uint32_t count) {
    wanted[range + getpid() * kBytesPerProcess] = std::min<off_t>(count, kBytesPerProcess);
  };
  for (const auto& [cpu, count] : ours.trainers) want(trainers_range(cpu), count);
  for (const auto& [cpu, count] : ours.workers) want(workers_range(cpu), count);
  for (const auto& [start, bytes] : held_) {
    const off_t kept = wanted.contains(start) ? wanted[start] : 0;
    if (kept < bytes) set_lock(file_.get(), F_UNLCK, start + kept, bytes - kept);
  }
  for (const auto& [start, bytes] : wanted) {
    if (bytes > held_[start]) set_lock(file_.get(), F_RDLCK, start, bytes);
  }
  held_ = std::move(wanted);
}

CoreLedger::Turn::Turn(const CoreLedger& ledger) : file_(ledger.file_.get()) {
  for (int attempt = 0; attempt < 100 && !set_lock(file_, F_WRLCK, kTurnByte); ++attempt) {
    if (errno != EAGAIN && errno != EACCES) break;
    usleep(200);
  }
}

CoreLedger::Turn::~Turn() {
  set_lock(file_, F_UNLCK, kTurnByte);
}

}  // namespace stoker
