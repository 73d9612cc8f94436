#include "common/shm/worker_slot.hpp"

#include <fmt/format.h>

#include "common/text.hpp"

namespace stoker {

void WorkerSlot::switch_to(Activity next, Instant now) {
  const Instant start = activity_start.load(std::memory_order_relaxed);
  const auto current = static_cast<std::size_t>(activity.load(std::memory_order_relaxed));
  if (start != Instant{} && now > start) {
    add_as_sole_writer(activity_ns[current % activity_ns.size()],
                       std::chrono::nanoseconds(now - start).count());
  }
  activity_start.store(now, std::memory_order_relaxed);
  activity.store(next, std::memory_order_relaxed);
}

Seconds WorkerSlot::time_in(Activity wanted, Instant now) const {
  Seconds total = std::chrono::nanoseconds(
      activity_ns.at(static_cast<std::size_t>(wanted)).load(std::memory_order_relaxed));
  const Instant start = activity_start.load(std::memory_order_relaxed);
  if (activity.load(std::memory_order_relaxed) == wanted && start != Instant{} && now > start) {
    total += now - start;
  }
  return total;
}

std::string WorkerSlot::place() const {
  std::string path = file.get();
  if (const std::int64_t index = sample.load(std::memory_order_relaxed); index >= 0)
    return fmt::format("{} at sample {}", path, index);
  const std::uint64_t offset = file_offset.load(std::memory_order_relaxed);
  if (path.empty() || offset == 0) return path;
  return fmt::format("{} at byte {}", path, format_count(offset));
}

}  // namespace stoker
