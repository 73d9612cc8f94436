#include "client/link/unforked_descriptor.hpp"

#include <pthread.h>

#include <mutex>
#include <set>

namespace stoker {
namespace {

struct Roll {
  std::mutex mutex;
  std::set<Descriptor*> descriptors;
};

// Never destroyed: streams may be closed after static objects are.
Roll& roll() {
  static Roll* const the_roll = [] {
    pthread_atfork([] { roll().mutex.lock(); }, [] { roll().mutex.unlock(); },
                   [] {
                     for (Descriptor* descriptor : roll().descriptors) *descriptor = {};
                     roll().mutex.unlock();
                   });
    return new Roll;
  }();
  return *the_roll;
}

}  // namespace

UnforkedDescriptor::UnforkedDescriptor() {
  const std::scoped_lock lock(roll().mutex);
  roll().descriptors.insert(&descriptor_);
}

UnforkedDescriptor::~UnforkedDescriptor() {
  const std::scoped_lock lock(roll().mutex);
  roll().descriptors.erase(&descriptor_);
}

Descriptor UnforkedDescriptor::exchange(Descriptor next) {
  const std::scoped_lock lock(roll().mutex);
  return std::exchange(descriptor_, std::move(next));
}

}  // namespace stoker
