#pragma once

#include "common/os/descriptor.hpp"

namespace stoker {

// A descriptor that a forked child closes at once. A child may outlive the consumer, and must keep
// neither a stream's memory nor its daemon alive.
class UnforkedDescriptor {
 public:
  UnforkedDescriptor();
  UnforkedDescriptor(const UnforkedDescriptor&) = delete;
  UnforkedDescriptor& operator=(const UnforkedDescriptor&) = delete;
  ~UnforkedDescriptor();

  int get() const { return descriptor_.get(); }
  // Returns the one that it held.
  Descriptor exchange(Descriptor next);

 private:
  Descriptor descriptor_;
};

}  // namespace stoker
