// The weights stay as Keras has them, for the optimizer and the files. Each forward pass copies
// them into cuDNN's "weight space", and each backward pass copies their gradients out of another.
#include "trainer/cuda/cudnn_recurrence.hpp"

#include <algorithm>
#include <array>
#include <vector>

namespace stoker::trainer {
namespace {

using CellRule = Owned<cudnnRNNDescriptor_t, cudnnDestroyRNNDescriptor>;
using DropoutRule = Owned<cudnnDropoutDescriptor_t, cudnnDestroyDropoutDescriptor>;
using SequenceLayout = Owned<cudnnRNNDataDescriptor_t, cudnnDestroyRNNDataDescriptor>;

TensorLayout empty_layout() {
  return create<TensorLayout>("describe a tensor", cudnnCreateTensorDescriptor);
}

TensorLayout state_layout(const RecurrenceShape& shape) {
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

class CudnnRecurrence final : public Recurrence {
 public:
  CudnnRecurrence(CudnnContext& context, const RecurrenceShape& shape)
      : context_(context),
        shape_(shape),
        lengths_(shape.samples, as_int(shape.steps)),
        no_dropout_(create<DropoutRule>("describe a dropout", cudnnCreateDropoutDescriptor)),
        rule_(create<CellRule>("describe a cell", cudnnCreateRNNDescriptor)),
        input_(sequence_layout(lengths_, shape.width)),
        states_(sequence_layout(lengths_, shape.units)),
        state_(state_layout(shape)) {
    check(cudnnSetDropoutDescriptor(no_dropout_.get(), context.handle(), 0, nullptr, 0, 0),
          "describe a dropout");
    // Projecting to `units` means no projection. CUDNN_FMA_MATH rules out TF32.
    check(cudnnSetRNNDescriptor_v8(rule_.get(), CUDNN_RNN_ALGO_STANDARD,
                                   shape.cell == CellKind::kLstm ? CUDNN_LSTM : CUDNN_GRU,
                                   CUDNN_RNN_DOUBLE_BIAS, CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT,
                                   CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT, CUDNN_FMA_MATH,
                                   as_int(shape.width), as_int(shape.units), as_int(shape.units), 1,
                                   no_dropout_.get(), CUDNN_RNN_PADDED_IO_DISABLED),
          "describe a cell");
    allocate();
    locate_gates();
  }

  // First cuDNN's "reserve", then room for an input gradient that nothing wants.
  std::size_t scratch_floats() const override {
    return reserve_floats() + shape_.steps * shape_.samples * shape_.width;
  }

  // Always as for training: one set of sizes serves, and inference loses little.
  void forward(const float* input, CellWeights<const float> weights, float* states,
               float* scratch) override {
    const auto parts = parts_of(weights);
    for (std::size_t i = 0; i < moves_.size(); ++i) move(i, true, parts[i], floats_of(weights_));
    // A null first state is zeros, and a null last state is not written.
    check(cudnnRNNForward(context_.handle(), rule_.get(), CUDNN_FWD_MODE_TRAINING, device_lengths(),
                          input_.get(), input, states_.get(), states, state_.get(), nullptr,
                          nullptr, state_.get(), nullptr, nullptr, weight_bytes_, weights_.get(),
                          workspace_bytes_, context_.workspace(), reserve_bytes_, scratch),
          "run a recurrent layer");
  }

  // The weights' call needs what the data's leaves in the reserve, so the data's is never skipped.
  void backward(const float* input, CellWeights<const float> /*weights*/, const float* states,
                float* state_gradients, float* input_gradient, CellWeights<float> weight_gradients,
                float* scratch) override {
    void* result = input_gradient != nullptr ? input_gradient : scratch + reserve_floats();
    check(cudnnRNNBackwardData_v8(context_.handle(), rule_.get(), device_lengths(), states_.get(),
                                  states, state_gradients, input_.get(), result, state_.get(),
                                  nullptr, nullptr, nullptr, state_.get(), nullptr, nullptr,
                                  nullptr, weight_bytes_, weights_.get(), workspace_bytes_,
                                  context_.workspace(), reserve_bytes_, scratch),
          "find a recurrent layer's input gradient");
    if (weight_gradients.kernel == nullptr) return;
    clear(weight_gradients_);  // cuDNN can only add to them
    check(
        cudnnRNNBackwardWeights_v8(context_.handle(), rule_.get(), CUDNN_WGRAD_MODE_ADD,
                                   device_lengths(), input_.get(), input, state_.get(), nullptr,
                                   states_.get(), states, weight_bytes_, weight_gradients_.get(),
                                   workspace_bytes_, context_.workspace(), reserve_bytes_, scratch),
        "find a recurrent layer's weight gradients");
    const auto parts = parts_of(weight_gradients);
    for (std::size_t i = 0; i < moves_.size(); ++i) {
      move(i, false, floats_of(weight_gradients_), parts[i]);
    }
  }

 private:
  std::size_t reserve_floats() const { return aligned_floats(reserve_bytes_ / sizeof(float) + 1); }

  void allocate() {
    check(cudnnGetRNNWeightSpaceSize(context_.handle(), rule_.get(), &weight_bytes_),
          "measure a cell's weights");
    check(cudnnGetRNNTempSpaceSizes(context_.handle(), rule_.get(), CUDNN_FWD_MODE_TRAINING,
                                    input_.get(), &workspace_bytes_, &reserve_bytes_),
          "measure a recurrent layer's workspace");
    context_.reserve_workspace(workspace_bytes_);
    weights_ = allocate_on_device(weight_bytes_);
    weight_gradients_ = allocate_on_device(weight_bytes_);
    clear(weights_);  // Keras's LSTM has no second bias, so cuDNN's stays zero

    const std::size_t length_bytes = lengths_.size() * sizeof(int);
    device_lengths_ = allocate_on_device(length_bytes);
    check(cudaMemcpyAsync(device_lengths_.get(), lengths_.data(), length_bytes,
                          cudaMemcpyHostToDevice, context_.stream()),
          "receive an array");
  }

  // cuDNN numbers the input's matrices first and the state's after them. Each has a bias.
  void locate_gates() {
    const TensorLayout matrix_layout = empty_layout();
    const TensorLayout bias_layout = empty_layout();
    for (const std::size_t rows : {shape_.width, shape_.units, std::size_t{1}, std::size_t{1}}) {
      moves_.push_back({rows, shape_.gate_floats(), shape_.units});
    }
    const auto offset = [&](void* address) {
      return static_cast<std::size_t>(static_cast<float*>(address) - floats_of(weights_));
    };
    for (std::size_t side = 0; side < 2; ++side) {
      for (std::size_t gate = 0; gate < shape_.gates(); ++gate) {
        void* matrix = nullptr;
        void* bias = nullptr;
        check(cudnnGetRNNWeightParams(context_.handle(), rule_.get(), 0, weight_bytes_,
                                      weights_.get(),
                                      as_int(side * shape_.gates() + cudnn_gate(shape_.cell, gate)),
                                      matrix_layout.get(), &matrix, bias_layout.get(), &bias),
              "locate a gate's weights");
        moves_[side].starts[gate] = offset(matrix);
        moves_[2 + side].starts[gate] = offset(bias);
      }
    }
    moves_.resize(2 + shape_.bias_rows());
  }

  // In the order of `moves_`.
  template <typename Float>
  std::array<Float*, 4> parts_of(CellWeights<Float> weights) const {
    return {weights.kernel, weights.recurrent_kernel, weights.bias,
            weights.bias + shape_.gate_floats()};
  }

  void move(std::size_t part, bool to_cudnn, const float* input, float* output) const {
    MoveGates kernel = moves_[part];
    kernel.to_cudnn = to_cudnn;
    kernel.input = input;
    kernel.output = output;
    context_.run(kernel);
  }

  void clear(const DeviceMemory& weight_space) const {
    check(cudaMemsetAsync(weight_space.get(), 0, weight_bytes_, context_.stream()), "clear memory");
  }

  const std::int32_t* device_lengths() const {
    return static_cast<const std::int32_t*>(device_lengths_.get());
  }

  CudnnContext& context_;
  RecurrenceShape shape_;
  std::vector<int> lengths_;
  DropoutRule no_dropout_;
  CellRule rule_;
  SequenceLayout input_;
  SequenceLayout states_;
  TensorLayout state_;
  std::size_t weight_bytes_ = 0;
  std::size_t workspace_bytes_ = 0;
  std::size_t reserve_bytes_ = 0;
  DeviceMemory weights_;
  DeviceMemory weight_gradients_;
  DeviceMemory device_lengths_;
  std::vector<MoveGates> moves_;  // the kernel, the recurrent kernel, and each row of the bias
};

}  // namespace

std::unique_ptr<Recurrence> make_cudnn_recurrence(CudnnContext& context,
                                                  const RecurrenceShape& shape) {
  return std::make_unique<CudnnRecurrence>(context, shape);
}

}  // namespace stoker::trainer
