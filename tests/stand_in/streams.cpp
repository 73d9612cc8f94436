#include "tests/stand_in/streams.hpp"

#include <deque>
#include <map>
#include <utility>

#include "tests/stand_in/memory.hpp"
#include "tests/stand_in/runtime.hpp"
#include "tests/stand_in/settings.hpp"

namespace stand_in {

struct Queue {
  std::deque<std::function<void()>> waiting;
  std::uint64_t done = 0;
};

namespace {

std::map<cudaStream_t, std::shared_ptr<Queue>> queues;
cudaStream_t capturing = nullptr;
std::optional<WorkList> captured;

const std::shared_ptr<Queue>& queue_of(cudaStream_t stream) {
  const auto found = queues.find(stream);
  insist(found != queues.end(), "work goes to a stream that exists, and not to the default one");
  return found->second;
}

}  // namespace

cudaStream_t create_stream() {
  const auto queue = std::make_shared<Queue>();
  auto* stream = reinterpret_cast<cudaStream_t>(queue.get());
  queues[stream] = queue;
  return stream;
}

void destroy_stream(cudaStream_t stream) {
  reach(end_of(stream));
  queues.erase(stream);
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work, std::string_view kind) {
  if (capturing != nullptr) {
    insist(stream == capturing, "nothing goes to another stream during a capture");
    if (!captured) return fail_with(cudaErrorStreamCaptureInvalidated);
    captured->push_back(std::move(work));
    return cudaSuccess;
  }
  log_call(kind);
  queue_of(stream)->waiting.push_back(std::move(work));
  return cudaSuccess;
}

Mark end_of(cudaStream_t stream) {
  const std::shared_ptr<Queue>& queue = queue_of(stream);
  return {queue, queue->done + queue->waiting.size()};
}

void reach(const Mark& mark) {
  if (!mark.queue || mark.queue->done >= mark.count) return;
  const DeviceAccess access;
  for (Queue& queue = *mark.queue; queue.done < mark.count; ++queue.done) {
    queue.waiting.front()();
    queue.waiting.pop_front();
  }
}

void finish_all_streams() {
  for (const auto& [stream, queue] : queues) reach(end_of(stream));
}

void begin_capture(cudaStream_t stream) {
  insist(capturing == nullptr, "one capture ends before another begins");
  capturing = stream;
  captured.emplace();
}

std::optional<WorkList> end_capture(cudaStream_t stream) {
  insist(std::exchange(capturing, nullptr) == stream, "a capture that ends has begun");
  return std::exchange(captured, std::nullopt);
}

bool spoil_capture() {
  captured.reset();
  return capturing != nullptr;
}

}  // namespace stand_in
