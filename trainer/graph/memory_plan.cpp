#include "trainer/graph/memory_plan.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "trainer/graph/stores.hpp"

namespace stoker::trainer {
namespace {

// Takes the smallest gap that fits, and joins gaps that meet.
class Gaps {
 public:
  std::size_t end() const { return end_; }

  std::size_t take(std::size_t bytes) {
    if (const auto found = by_size_.lower_bound({bytes, 0}); found != by_size_.end()) {
      const auto [size, start] = *found;
      remove(start);
      if (size > bytes) add(start + bytes, size - bytes);
      return start;
    }
    std::size_t start = end_;
    if (const auto last = by_start_.rbegin();
        last != by_start_.rend() && last->first + last->second == end_) {
      start = last->first;
      remove(start);
    }
    end_ = start + bytes;
    return start;
  }

  void give_back(std::size_t start, std::size_t bytes) {
    if (by_start_.contains(start + bytes)) bytes += remove(start + bytes);
    if (auto before = by_start_.lower_bound(start); before != by_start_.begin()) {
      if (--before; before->first + before->second == start) {
        start = before->first;
        bytes += remove(start);
      }
    }
    add(start, bytes);
  }

 private:
  void add(std::size_t start, std::size_t bytes) {
    by_start_[start] = bytes;
    by_size_.emplace(bytes, start);
  }

  std::size_t remove(std::size_t start) {
    const std::size_t bytes = by_start_.extract(start).mapped();
    by_size_.erase({bytes, start});
    return bytes;
  }

  std::map<std::size_t, std::size_t> by_start_;
  std::set<std::pair<std::size_t, std::size_t>> by_size_;
  std::size_t end_ = 0;
};

std::vector<std::size_t> buffers_of(const Step& step) {
  std::vector<std::size_t> buffers;
  buffers.reserve(step.arrays.size() + 1);
  for (const Array& array : step.arrays) buffers.push_back(array.buffer);
  if (step.workspace) buffers.push_back(*step.workspace);
  return buffers;
}

}  // namespace

std::size_t plan_memory(Plan& plan) {
  std::vector<const Step*> last_use(plan.buffers.size());
  for (const Step& step : plan.steps) {
    for (const std::size_t buffer : buffers_of(step)) last_use[buffer] = &step;
  }
  Gaps gaps;
  std::vector<bool> holds_memory(plan.buffers.size());
  const auto room_of = [&](std::size_t buffer) {
    return aligned_bytes(std::max<std::size_t>(plan.buffers[buffer].bytes, 1));
  };
  for (const Step& step : plan.steps) {
    const std::vector<std::size_t> buffers = buffers_of(step);
    for (std::size_t i = step.inputs; i < buffers.size(); ++i) {
      Buffer& buffer = plan.buffers[buffers[i]];
      if (!buffer.is_in_arena() || holds_memory[buffers[i]]) continue;
      const auto inputs = std::span(buffers).first(i < step.arrays.size() ? step.inputs : 0);
      const auto spent = std::ranges::find_if(inputs, [&](std::size_t input) {
        return holds_memory[input] && last_use[input] == &step &&
               may_overwrite(plan, step, i, input);
      });
      if (spent != inputs.end()) holds_memory[*spent] = false;
      buffer.offset =
          spent != inputs.end() ? plan.buffers[*spent].offset : gaps.take(room_of(buffers[i]));
      holds_memory[buffers[i]] = true;
    }
    for (const std::size_t buffer : buffers) {
      if (last_use[buffer] != &step || !holds_memory[buffer]) continue;
      holds_memory[buffer] = false;
      gaps.give_back(plan.buffers[buffer].offset, room_of(buffer));
    }
  }
  return gaps.end();
}

}  // namespace stoker::trainer
