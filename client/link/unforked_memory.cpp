#include "client/link/unforked_memory.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include <cstring>
#include <mutex>
#include <set>
#include <utility>

namespace stoker {

struct UnforkedMemory::Roll {
  std::mutex mutex;
  std::set<UnforkedMemory*> members;

  void before_fork() {
    mutex.lock();
    for (UnforkedMemory* member : members) member->prepare_substitute();
  }

  void after_fork(bool is_child) {
    for (UnforkedMemory* member : members) member->leave_substitute(is_child);
    if (is_child) members.clear();  // they are private now
    mutex.unlock();
  }
};

// Never destroyed: streams may be closed after static objects are.
UnforkedMemory::Roll& UnforkedMemory::roll() {
  static Roll* const the_roll = [] {
    pthread_atfork([] { roll().before_fork(); }, [] { roll().after_fork(false); },
                   [] { roll().after_fork(true); });
    return new Roll;
  }();
  return *the_roll;
}

UnforkedMemory::UnforkedMemory(std::span<std::byte> mapped, std::function<Parts()> kept)
    : mapped_(mapped), kept_(std::move(kept)) {
  const std::scoped_lock lock(roll().mutex);
  roll().members.insert(this);
}

UnforkedMemory::~UnforkedMemory() {
  const std::scoped_lock lock(roll().mutex);
  roll().members.erase(this);
}

// Before the fork, since afterwards the parent may hand a buffer back before the child has run.
void UnforkedMemory::prepare_substitute() {
  void* fresh = mmap(nullptr, mapped_.size(), PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (fresh == MAP_FAILED) return;  // the child then shares the segment
  substitute_ = fresh;
  for (const auto part : kept_ ? kept_() : Parts{}) {
    std::memcpy(static_cast<std::byte*>(fresh) + (part.data() - mapped_.data()), part.data(),
                part.size());
  }
}

void UnforkedMemory::leave_substitute(bool is_child) {
  void* substitute = std::exchange(substitute_, nullptr);
  if (substitute == nullptr) return;
  const std::size_t size = mapped_.size();
  if (!is_child ||
      mremap(substitute, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, mapped_.data()) == MAP_FAILED) {
    munmap(substitute, size);
  }
}

}  // namespace stoker
