#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace stoker {

// Standard output or error, written without waiting: a reader that has stalled or gone holds up
// no work. What doesn't fit is kept for later, up to a bound.
class Outlet {
 public:
  explicit Outlet(int descriptor) : descriptor_(descriptor) {}
  Outlet(const Outlet&) = delete;
  Outlet& operator=(const Outlet&) = delete;
  ~Outlet();  // gives a slow reader a moment

  int descriptor() const { return descriptor_; }

  void put(std::string_view text);
  // Writes what there is room for. True if nothing is left.
  bool catch_up();
  // For a result: waits until all is written, or `goes_on` says no. Throws if it can't be written.
  void deliver(std::string_view text, const std::function<bool()>& goes_on);

 private:
  bool await_room(int milliseconds) const;

  int descriptor_;
  std::string backlog_;
  int failure_ = 0;  // the errno of the latest write that lost text
};

// Takes the number of each standard stream that is closed. Otherwise a socket or a checkpoint would
// get it, and progress would be written there.
void reserve_standard_descriptors();

}  // namespace stoker
