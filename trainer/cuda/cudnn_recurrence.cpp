// The weights stay as Keras has them, for the optimizer and the files. The forward pass copies them
// into cuDNN's "weight space", and the gradient copies theirs out of another.
#include <algorithm>
#include <array>
#include <vector>

#include "trainer/cuda/library_tasks.hpp"
#include "trainer/graph/memory_plan.hpp"

namespace stoker::trainer {
namespace {

using CellRule = Owned<cudnnRNNDescriptor_t, cudnnDestroyRNNDescriptor>;
using DropoutRule = Owned<cudnnDropoutDescriptor_t, cudnnDestroyDropoutDescriptor>;
using SequenceLayout = Owned<cudnnRNNDataDescriptor_t, cudnnDestroyRNNDataDescriptor>;

constexpr std::size_t kMostCudnnSteps = 65535;
// The limit of the gradient of cuDNN's one kernel for all steps. Going forward it takes more.
constexpr std::size_t kMostPersistentUnits = 128;

TensorLayout empty_layout() {
  return create<TensorLayout>("describe a tensor", cudnnCreateTensorDescriptor);
}

TensorLayout state_layout(const Recurrence& shape) {
  const std::array extents{1, as_int(shape.samples), as_int(shape.units)};
  const std::array strides{as_int(shape.samples * shape.units), as_int(shape.units), 1};
  TensorLayout layout = empty_layout();
  check(
      cudnnSetTensorNdDescriptor(layout.get(), CUDNN_DATA_FLOAT, 3, extents.data(), strides.data()),
      "describe a state");
  return layout;
}

// Sequences of one length, "packed", are simply (steps, samples, width).
SequenceLayout sequence_layout(const std::vector<int>& lengths, std::size_t width) {
  auto layout = create<SequenceLayout>("describe a sequence", cudnnCreateRNNDataDescriptor);
  check(cudnnSetRNNDataDescriptor(layout.get(), CUDNN_DATA_FLOAT,
                                  CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED, lengths.front(),
                                  as_int(lengths.size()), as_int(width), lengths.data(), nullptr),
        "describe a sequence");
  return layout;
}

// An LSTM's gates are in Keras's order. A GRU's reset gate comes before its update gate.
std::size_t cudnn_gate(CellKind cell, std::size_t keras_gate) {
  return cell == CellKind::kGru && keras_gate < 2 ? 1 - keras_gate : keras_gate;
}

// The memo has the weight space and then cuDNN's "reserve". The gradient's workspace has the
// weights' gradients and then cuDNN's own room, which is all of the forward pass's.
class CudnnRecurrence final : public Task {
 public:
  CudnnRecurrence(const CudaContext& context, const Recurrence& shape, cudnnRNNAlgo_t algorithm)
      : context_(context),
        shape_(shape),
        lengths_(shape.samples, as_int(shape.steps)),
        no_dropout_(create<DropoutRule>("describe a dropout", cudnnCreateDropoutDescriptor)),
        rule_(create<CellRule>("describe a cell", cudnnCreateRNNDescriptor)),
        input_(sequence_layout(lengths_, shape.width)),
        states_(sequence_layout(lengths_, shape.units)),
        state_(state_layout(shape)),
        device_lengths_(allocate_on_device(lengths_.size() * sizeof(int))) {
    check(cudnnSetDropoutDescriptor(no_dropout_.get(), context.dnn(), 0, nullptr, 0, 0),
          "describe a dropout");
    // Projecting to `units` means no projection.
    check(cudnnSetRNNDescriptor_v8(
              rule_.get(), algorithm, shape.cell == CellKind::kLstm ? CUDNN_LSTM : CUDNN_GRU,
              CUDNN_RNN_DOUBLE_BIAS, CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT, CUDNN_DATA_FLOAT,
              CUDNN_DATA_FLOAT, context.dnn_math(), as_int(shape.width), as_int(shape.units),
              as_int(shape.units), 1, no_dropout_.get(), CUDNN_RNN_PADDED_IO_DISABLED),
          "describe a cell");
    check(cudnnGetRNNWeightSpaceSize(context.dnn(), rule_.get(), &weight_bytes_),
          "measure a cell's weights");
    // Always as for training: a step doesn't know if a gradient follows, and loses little.
    check(cudnnGetRNNTempSpaceSizes(context.dnn(), rule_.get(), CUDNN_FWD_MODE_TRAINING,
                                    input_.get(), &room_bytes_, &reserve_bytes_),
          "measure a recurrent layer's workspace");
    locate_gates();
    check(cudaMemcpyAsync(device_lengths_.get(), lengths_.data(), lengths_.size() * sizeof(int),
                          cudaMemcpyHostToDevice, context.stream()),
          "receive an array");
    context.finish();
  }

  std::size_t workspace_bytes() const override {
    return (shape_.is_gradient ? aligned_bytes(weight_bytes_) : 0) + room_bytes_;
  }

  std::optional<std::size_t> memo_bytes() const override {
    if (shape_.is_gradient) return std::nullopt;
    return aligned_bytes(weight_bytes_) + reserve_bytes_;
  }

  void run(std::span<void* const> arrays, std::byte* workspace) override {
    auto* memo = static_cast<std::byte*>(arrays[shape_.is_gradient ? 6 : 5]);
    if (!shape_.is_gradient) {
      move_weights(arrays.subspan(1), memo);
      return forward(arrays[0], arrays[4], memo, workspace);
    }
    std::byte* room = workspace + aligned_bytes(weight_bytes_);
    // The weights' call needs what this leaves in the reserve, so it is never skipped.
    to_input(arrays[4], arrays[5], arrays[7], memo, room);
    if (!shape_.wants_weights) return;
    to_weights(arrays[0], arrays[4], workspace, memo, room);
    move_weights(arrays.subspan(8), workspace);
  }

  // Makes each of cuDNN's calls once, on zeros, since only they tell whether it has the algorithm.
  void rehearse() const {
    std::vector<DeviceMemory> arrays;
    const auto zeros = [&](std::size_t bytes) {
      void* array = arrays.emplace_back(allocate_on_device(bytes + 1)).get();
      context_.clear(array, bytes);
      return static_cast<std::byte*>(array);
    };
    const std::size_t rows = shape_.steps * shape_.samples;
    std::byte* input = zeros(sizeof(float) * rows * shape_.width);
    std::byte* states = zeros(sizeof(float) * rows * shape_.units);
    std::byte* memo = zeros(aligned_bytes(weight_bytes_) + reserve_bytes_);
    std::byte* room = zeros(room_bytes_);
    forward(input, states, memo, room);
    to_input(states, zeros(sizeof(float) * rows * shape_.units), input, memo, room);
    to_weights(input, states, zeros(weight_bytes_), memo, room);
    context_.finish();
  }

 private:
  // A null first state is zeros, and a null last state is not written.
  void forward(const void* input, void* states, std::byte* memo, void* room) const {
    check(cudnnRNNForward(context_.dnn(), rule_.get(), CUDNN_FWD_MODE_TRAINING, device_lengths(),
                          input_.get(), input, states_.get(), states, state_.get(), nullptr,
                          nullptr, state_.get(), nullptr, nullptr, weight_bytes_, memo, room_bytes_,
                          room, reserve_bytes_, reserve_in(memo)),
          "run a recurrent layer");
  }

  void to_input(const void* states, const void* state_gradients, void* result, std::byte* memo,
                void* room) const {
    check(cudnnRNNBackwardData_v8(context_.dnn(), rule_.get(), device_lengths(), states_.get(),
                                  states, state_gradients, input_.get(), result, state_.get(),
                                  nullptr, nullptr, nullptr, state_.get(), nullptr, nullptr,
                                  nullptr, weight_bytes_, memo, room_bytes_, room, reserve_bytes_,
                                  reserve_in(memo)),
          "find a recurrent layer's input gradient");
  }

  void to_weights(const void* input, const void* states, void* result, std::byte* memo,
                  void* room) const {
    context_.clear(result, weight_bytes_);  // cuDNN can only add to them
    check(cudnnRNNBackwardWeights_v8(context_.dnn(), rule_.get(), CUDNN_WGRAD_MODE_ADD,
                                     device_lengths(), input_.get(), input, state_.get(), nullptr,
                                     states_.get(), states, weight_bytes_, result, room_bytes_,
                                     room, reserve_bytes_, reserve_in(memo)),
          "find a recurrent layer's weight gradients");
  }

  // cuDNN numbers the input's matrices first and the state's after them. Each has a bias.
  void locate_gates() {
    const std::uint32_t width = as_int(shape_.width);
    const std::uint32_t units = as_int(shape_.units);
    move_ = {width + units + 2,
             static_cast<std::uint32_t>(as_int(shape_.gate_floats())),
             Divisor::of(units),
             {{width}, {units}, {1}, {1}},
             nullptr,
             !shape_.is_gradient};
    const DeviceMemory weights = allocate_on_device(weight_bytes_);
    const TensorLayout matrix_layout = empty_layout();
    const TensorLayout bias_layout = empty_layout();
    const auto offset = [&](void* address) {
      return static_cast<float*>(address) - static_cast<float*>(weights.get());
    };
    for (std::size_t side = 0; side < 2; ++side) {
      for (std::size_t gate = 0; gate < shape_.gates(); ++gate) {
        void* matrix = nullptr;
        void* bias = nullptr;
        check(cudnnGetRNNWeightParams(context_.dnn(), rule_.get(), 0, weight_bytes_, weights.get(),
                                      as_int(side * shape_.gates() + cudnn_gate(shape_.cell, gate)),
                                      matrix_layout.get(), &matrix, bias_layout.get(), &bias),
              "locate a gate's weights");
        move_.parts[side].starts[gate] = offset(matrix);
        move_.parts[2 + side].starts[gate] = offset(bias);
      }
    }
  }

  // `in_keras` starts with the kernel, the recurrent kernel and the bias.
  void move_weights(std::span<void* const> in_keras, std::byte* weight_space) {
    const bool has_gaps = weight_bytes_ > sizeof(float) * move_.count * move_.width;
    if (has_gaps && move_.to_cudnn) context_.clear(weight_space, weight_bytes_);
    for (std::size_t i = 0; i < 3; ++i) move_.parts[i].in_keras = static_cast<float*>(in_keras[i]);
    if (shape_.bias_rows() == 2) move_.parts[3].in_keras = move_.parts[2].in_keras + move_.width;
    move_.weight_space = reinterpret_cast<float*>(weight_space);
    context_.run(move_);
  }

  std::byte* reserve_in(std::byte* memo) const { return memo + aligned_bytes(weight_bytes_); }

  const std::int32_t* device_lengths() const {
    return static_cast<const std::int32_t*>(device_lengths_.get());
  }

  const CudaContext& context_;
  Recurrence shape_;
  std::vector<int> lengths_;
  DropoutRule no_dropout_;
  CellRule rule_;
  SequenceLayout input_;
  SequenceLayout states_;
  TensorLayout state_;
  DeviceMemory device_lengths_;
  std::size_t weight_bytes_ = 0;
  std::size_t room_bytes_ = 0;
  std::size_t reserve_bytes_ = 0;
  MoveGates move_{};
};

cudnnRNNAlgo_t try_persistence(const CudaContext& context, const Recurrence& shape) {
  if (shape.units > kMostPersistentUnits) return CUDNN_RNN_ALGO_STANDARD;
  try {
    CudnnRecurrence(context, shape, CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H).rehearse();
    return CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H;
  } catch (const DeviceFull&) {
    throw;
  } catch (const Error&) {
    forget_last_error();
    return CUDNN_RNN_ALGO_STANDARD;
  }
}

}  // namespace

std::unique_ptr<Task> make_cuda_task(CudaContext& context, const Recurrence& recurrence) {
  if (recurrence.activation != CellActivation::kTanh || recurrence.steps > kMostCudnnSteps)
    return nullptr;
  const std::array key{recurrence.samples, recurrence.steps,   recurrence.width,
                       recurrence.units,   recurrence.gates(), std::size_t{context.uses_tf32}};
  if (!context.cell_algorithms.contains(key))
    context.cell_algorithms.emplace(key, try_persistence(context, recurrence));
  return std::make_unique<CudnnRecurrence>(context, recurrence, context.cell_algorithms.at(key));
}

}  // namespace stoker::trainer
