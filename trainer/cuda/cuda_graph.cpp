#include "trainer/cuda/cuda_graph.hpp"

#include "trainer/cuda/handles.hpp"

namespace stoker::trainer {
namespace {

using CapturedGraph = Owned<cudaGraph_t, cudaGraphDestroy>;
// One that is still running is freed when it ends.
using ReadyGraph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

class GraphRecording final : public Recording {
 public:
  GraphRecording(cudaStream_t stream, const CapturedGraph& graph)
      : stream_(stream),
        graph_(create<ReadyGraph>("make a step ready", cudaGraphInstantiateWithFlags, graph.get(),
                                  0)) {}

  void replay() override { check(cudaGraphLaunch(graph_.get(), stream_), "start a step"); }

 private:
  cudaStream_t stream_;
  ReadyGraph graph_;
};

// Null for one that has failed. Even then, only this gives the stream back.
CapturedGraph end_capture(cudaStream_t stream) {
  cudaGraph_t graph = nullptr;
  return CapturedGraph(cudaStreamEndCapture(stream, &graph) == cudaSuccess ? graph : nullptr);
}

CapturedGraph capture(cudaStream_t stream, const std::function<void()>& calls) {
  // Not the relaxed mode, in which a library's allocation or wait would happen once and be left
  // out.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "capture a step");
  try {
    calls();
  } catch (...) {
    end_capture(stream);
    throw;
  }
  CapturedGraph graph = end_capture(stream);
  if (!graph) check(cudaErrorStreamCaptureInvalidated, "capture a step");
  return graph;
}

}  // namespace

// A failure that isn't the capture's own comes again in the plain calls, and is reported there.
std::unique_ptr<Recording> capture_graph(cudaStream_t stream, const std::function<void()>& calls) {
  try {
    return std::make_unique<GraphRecording>(stream, capture(stream, calls));
  } catch (const Error&) {
    forget_last_error();
    return nullptr;
  }
}

}  // namespace stoker::trainer
