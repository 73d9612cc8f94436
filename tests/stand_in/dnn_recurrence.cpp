// cuDNN's RNN calls.
#include <algorithm>
#include <vector>

#include "tests/stand_in/cells.hpp"
#include "tests/stand_in/dnn.hpp"
#include "tests/stand_in/memory.hpp"
#include "tests/stand_in/settings.hpp"

namespace stand_in {
namespace {

Cell cell_of(cudnnRNNDescriptor_t rule) {
  cudnnRNNAlgo_t algorithm{};
  cudnnRNNMode_t kind{};
  cudnnRNNBiasMode_t biases{};
  cudnnDirectionMode_t direction{};
  cudnnRNNInputMode_t input{};
  cudnnDataType_t type{};
  cudnnMathType_t math{};
  std::int32_t width = 0;
  std::int32_t units = 0;
  std::int32_t projected = 0;
  std::int32_t layers = 0;
  insist_on_success(cudnnGetRNNDescriptor_v8(rule, &algorithm, &kind, &biases, &direction, &input,
                                             &type, nullptr, &math, &width, &units, &projected,
                                             &layers, nullptr, nullptr));
  insist((kind == CUDNN_LSTM || kind == CUDNN_GRU) && biases == CUDNN_RNN_DOUBLE_BIAS &&
             direction == CUDNN_UNIDIRECTIONAL && input == CUDNN_LINEAR_INPUT &&
             type == CUDNN_DATA_FLOAT && projected == units && layers == 1,
         "a cell is one plain LSTM or GRU in float32");
  return {kind == CUDNN_LSTM, static_cast<std::size_t>(width), static_cast<std::size_t>(units),
          algorithm != CUDNN_RNN_ALGO_STANDARD, format_of(type, math)};
}

// Its steps, samples and width.
std::array<std::size_t, 3> sequence_extents(cudnnRNNDataDescriptor_t sequence) {
  cudnnDataType_t type{};
  cudnnRNNDataLayout_t layout{};
  int steps = 0;
  int samples = 0;
  int width = 0;
  float fill = 0;
  std::vector<int> lengths(1 << 16);  // cuDNN tells nothing unless there is room for them all
  insist_on_success(cudnnGetRNNDataDescriptor(sequence, &type, &layout, &steps, &samples, &width,
                                              static_cast<int>(lengths.size()), lengths.data(),
                                              &fill));
  insist(type == CUDNN_DATA_FLOAT && layout == CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED &&
             std::count(lengths.begin(), lengths.begin() + samples, steps) == samples,
         "sequences are packed floats of one length");
  return {static_cast<std::size_t>(steps), static_cast<std::size_t>(samples),
          static_cast<std::size_t>(width)};
}

Recurrence recurrence_of(cudnnRNNDescriptor_t rule, cudnnRNNDataDescriptor_t input) {
  const auto [steps, samples, width] = sequence_extents(input);
  const Recurrence run{cell_of(rule), steps, samples};
  insist(width == run.cell.width, "a sequence is as wide as its cell's input");
  return run;
}

std::size_t workspace_bytes(const Recurrence& run) {
  return run.rows() * run.cell.units;
}

// What the three passes are all given.
struct Pass {
  cudnnRNNDescriptor_t rule;
  const std::int32_t* device_lengths;
  cudnnRNNDataDescriptor_t input_layout;
  cudnnRNNDataDescriptor_t output_layout;
  cudnnTensorDescriptor_t state_layout;
  std::size_t weight_bytes;
  Workspace workspace;
  Workspace reserve_space;

  Recurrence run = recurrence_of(rule, input_layout);
  std::span<float> reserve = floats_at(reserve_space.start, run.reserve_floats());

  std::span<float> input(const void* at) const {
    return floats_at(at, run.rows() * run.cell.width);
  }
  std::span<float> states(const void* at) const {
    return floats_at(at, run.rows() * run.cell.units);
  }
  std::span<float> weights(const void* at) const { return floats_at(at, run.cell.weight_floats()); }
  std::vector<float> factors(std::span<const float> values) const {
    return Numbers(values.data(), values.size(), run.cell.factors).read();
  }

  cudnnStatus_t start(cudnnHandle_t handle, std::string_view call, std::span<float> result,
                      std::initializer_list<const void*> outer_states,
                      std::function<void()> work) const {
    insist(std::ranges::count(outer_states, nullptr) == std::ssize(outer_states),
           "first and last states are left out");
    cudnnDataType_t type{};
    int axes = 0;
    std::array<int, 3> extents{};
    std::array<int, 3> strides{};
    insist_on_success(
        cudnnGetTensorNdDescriptor(state_layout, 3, &type, &axes, extents.data(), strides.data()));
    if (sequence_extents(output_layout) != std::array{run.steps, run.samples, run.cell.units} ||
        extents != std::array{1, static_cast<int>(run.samples), static_cast<int>(run.cell.units)} ||
        weight_bytes < run.cell.weight_floats() * sizeof(float) ||
        workspace.bytes < workspace_bytes(run) || reserve_space.bytes < reserve.size_bytes()) {
      return CUDNN_STATUS_BAD_PARAM;
    }
    if (run.cell.is_persistent) {
      // The worst place to be refused is the last.
      if (mode() == Mode::kBare && call == "cudnnRNNBackwardWeights_v8")
        return CUDNN_STATUS_NOT_SUPPORTED;
      log_call("persistent");
    }
    floats_at(device_lengths, run.samples);
    const Numbers written(result.data(), result.size(), Format::kFloat32);
    return submit(handle, call, written, workspace, [*this, work = std::move(work)] {
      insist(std::all_of(device_lengths, device_lengths + run.samples,
                         [&](std::size_t length) { return length == run.steps; }),
             "the lengths on the device are those of the descriptor");
      work();
    });
  }
};

}  // namespace
}  // namespace stand_in

using namespace stand_in;

cudnnStatus_t cudnnSetDropoutDescriptor(cudnnDropoutDescriptor_t /*dropoutDesc*/,
                                        cudnnHandle_t /*handle*/, float dropout, void* /*states*/,
                                        std::size_t /*stateSizeInBytes*/,
                                        unsigned long long /*seed*/) {
  insist(dropout == 0, "cuDNN drops nothing");
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t /*handle*/, cudnnRNNDescriptor_t rnnDesc,
                                         std::size_t* weightSpaceSize) {
  *weightSpaceSize = cell_of(rnnDesc).weight_floats() * sizeof(float);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t /*handle*/, cudnnRNNDescriptor_t rnnDesc,
                                        cudnnForwardMode_t /*fwdMode*/,
                                        cudnnRNNDataDescriptor_t xDesc, std::size_t* workSpaceSize,
                                        std::size_t* reserveSpaceSize) {
  const Recurrence run = recurrence_of(rnnDesc, xDesc);
  *workSpaceSize = workspace_bytes(run);
  *reserveSpaceSize = run.reserve_floats() * sizeof(float);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t /*handle*/, cudnnRNNDescriptor_t rnnDesc,
                                      std::int32_t pseudoLayer, std::size_t /*weightSpaceSize*/,
                                      const void* weightSpace, std::int32_t linLayerID,
                                      cudnnTensorDescriptor_t /*mDesc*/, void** mAddr,
                                      cudnnTensorDescriptor_t /*bDesc*/, void** bAddr) {
  const Cell cell = cell_of(rnnDesc);
  const auto matrix = static_cast<std::size_t>(linLayerID);
  if (pseudoLayer != 0 || matrix >= cell.matrices()) return CUDNN_STATUS_BAD_PARAM;
  float* weights = floats_at(weightSpace, cell.weight_floats()).data();
  *mAddr = weights + cell.matrix_start(matrix);
  *bAddr = weights + cell.bias_start(matrix);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnRNNForward(cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc,
                              cudnnForwardMode_t fwdMode, const std::int32_t devSeqLengths[],
                              cudnnRNNDataDescriptor_t xDesc, const void* x,
                              cudnnRNNDataDescriptor_t yDesc, void* y,
                              cudnnTensorDescriptor_t hDesc, const void* hx, void* hy,
                              cudnnTensorDescriptor_t /*cDesc*/, const void* cx, void* cy,
                              std::size_t weightSpaceSize, const void* weightSpace,
                              std::size_t workSpaceSize, void* workSpace,
                              std::size_t reserveSpaceSize, void* reserveSpace) {
  insist(fwdMode == CUDNN_FWD_MODE_TRAINING, "a recurrence runs as for training");
  const Pass pass{rnnDesc,
                  devSeqLengths,
                  xDesc,
                  yDesc,
                  hDesc,
                  weightSpaceSize,
                  {workSpace, workSpaceSize},
                  {reserveSpace, reserveSpaceSize}};
  return pass.start(handle, __func__, pass.states(y), {hx, hy, cx, cy}, [=] {
    pass.run.forward(pass.factors(pass.weights(weightSpace)), pass.factors(pass.input(x)),
                     pass.states(y), pass.reserve);
  });
}

cudnnStatus_t cudnnRNNBackwardData_v8(
    cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc, const std::int32_t devSeqLengths[],
    cudnnRNNDataDescriptor_t yDesc, const void* y, const void* dy, cudnnRNNDataDescriptor_t xDesc,
    void* dx, cudnnTensorDescriptor_t hDesc, const void* hx, const void* dhy, void* dhx,
    cudnnTensorDescriptor_t /*cDesc*/, const void* cx, const void* dcy, void* dcx,
    std::size_t weightSpaceSize, const void* weightSpace, std::size_t workSpaceSize,
    void* workSpace, std::size_t reserveSpaceSize, void* reserveSpace) {
  const Pass pass{rnnDesc,
                  devSeqLengths,
                  xDesc,
                  yDesc,
                  hDesc,
                  weightSpaceSize,
                  {workSpace, workSpaceSize},
                  {reserveSpace, reserveSpaceSize}};
  return pass.start(handle, __func__, pass.input(dx), {hx, dhy, dhx, cx, dcy, dcx}, [=] {
    pass.run.backward(pass.factors(pass.weights(weightSpace)), pass.states(y), pass.states(dy),
                      pass.input(dx), pass.reserve);
  });
}

cudnnStatus_t cudnnRNNBackwardWeights_v8(
    cudnnHandle_t handle, cudnnRNNDescriptor_t rnnDesc, cudnnWgradMode_t addGrad,
    const std::int32_t devSeqLengths[], cudnnRNNDataDescriptor_t xDesc, const void* x,
    cudnnTensorDescriptor_t hDesc, const void* hx, cudnnRNNDataDescriptor_t yDesc, const void* y,
    std::size_t weightSpaceSize, void* dweightSpace, std::size_t workSpaceSize, void* workSpace,
    std::size_t reserveSpaceSize, void* reserveSpace) {
  if (addGrad != CUDNN_WGRAD_MODE_ADD) return CUDNN_STATUS_NOT_SUPPORTED;
  const Pass pass{rnnDesc,
                  devSeqLengths,
                  xDesc,
                  yDesc,
                  hDesc,
                  weightSpaceSize,
                  {workSpace, workSpaceSize},
                  {reserveSpace, reserveSpaceSize}};
  return pass.start(handle, __func__, pass.weights(dweightSpace), {hx}, [=] {
    pass.run.add_weight_gradients(pass.factors(pass.input(x)), pass.factors(pass.states(y)),
                                  pass.reserve, pass.weights(dweightSpace));
  });
}
