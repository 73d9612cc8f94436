// CUDA's graphs. One is the work that its stream was given, with every argument as it was then.
#include "tests/stand_in/runtime.hpp"
#include "tests/stand_in/settings.hpp"
#include "tests/stand_in/streams.hpp"

struct CUgraph_st {
  stand_in::WorkList work;
};

struct CUgraphExec_st {
  std::shared_ptr<const stand_in::WorkList> work;
};

using namespace stand_in;

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  insist(mode != cudaStreamCaptureModeRelaxed, "a capture forbids what it would leave out");
  if (has_fault("refuse", __func__)) return fail_with(cudaErrorStreamCaptureUnsupported);
  begin_capture(stream);
  if (stand_in::mode() == Mode::kBare) spoil_capture();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  std::optional<WorkList> work = end_capture(stream);
  *pGraph = nullptr;
  if (!work || has_fault("refuse", __func__)) return fail_with(cudaErrorStreamCaptureInvalidated);
  *pGraph = new CUgraph_st{std::move(*work)};
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  if (has_fault("refuse", __func__)) return fail_with(cudaErrorMemoryAllocation);
  *pGraphExec = new CUgraphExec_st{std::make_shared<const WorkList>(graph->work)};
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  delete graphExec;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  return enqueue(
      stream,
      [work = graphExec->work] {
        for (const auto& node : *work) node();
      },
      "graph");
}
