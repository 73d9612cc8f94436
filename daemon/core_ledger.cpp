#include "daemon/core_ledger.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>

#include "common/error.hpp"
#include "common/os/socket.hpp"

namespace stoker {
namespace {

constexpr off_t kTurnByte = 0;

off_t trainer_byte(int cpu) {
  return 1 + 2 * off_t{cpu};
}

off_t worker_byte(int cpu) {
  return trainer_byte(cpu) + 1;
}

bool set_lock(int file, short type, off_t byte) {
  const struct flock lock{.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  return fcntl(file, F_SETLK, &lock) == 0;
}

bool is_held_by_another(int file, off_t byte) {
  struct flock lock{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  return fcntl(file, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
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
  for (const Cpu& cpu : machine) {
    if (is_held_by_another(file_.get(), trainer_byte(cpu.number))) ++occupancy.trainers[cpu.number];
    if (is_held_by_another(file_.get(), worker_byte(cpu.number))) ++occupancy.workers[cpu.number];
  }
}

void CoreLedger::publish(const Occupancy& ours) {
  std::vector<off_t> bytes;
  bytes.reserve(ours.trainers.size() + ours.workers.size());
  for (const auto& [cpu, count] : ours.trainers) bytes.push_back(trainer_byte(cpu));
  for (const auto& [cpu, count] : ours.workers) bytes.push_back(worker_byte(cpu));
  std::ranges::sort(bytes);
  for (const off_t byte : held_) {
    if (!std::ranges::binary_search(bytes, byte)) set_lock(file_.get(), F_UNLCK, byte);
  }
  for (const off_t byte : bytes) {
    if (!std::ranges::binary_search(held_, byte)) set_lock(file_.get(), F_RDLCK, byte);
  }
  held_ = std::move(bytes);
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
