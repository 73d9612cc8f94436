// The operations over which layers are written, and which the CPU and CUDA back ends implement.
//
// Every bare pointer here is an address on the device, where only the back end may follow it. Calls
// take effect in order, but may return before they have; read() waits. For one thread at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/error.hpp"
#include "trainer/device/kernels.hpp"
#include "trainer/device/window.hpp"

namespace stoker::trainer {

// The device works, but the job is too large for its memory.
class DeviceFull : public Error {
 public:
  using Error::Error;
};

using DeviceArray = std::unique_ptr<float, void (*)(float*)>;

// Rounded up, so that an array that follows so many floats is aligned as an allocation is.
inline std::size_t aligned_floats(std::size_t floats) {
  constexpr std::size_t kAlignmentFloats = 64;
  return (floats + kAlignmentFloats - 1) / kAlignmentFloats * kAlignmentFloats;
}

// C (rows x columns) = A (rows x depth) B (depth x columns), all dense and in row order.
struct MatrixProduct {
  std::size_t rows;
  std::size_t columns;
  std::size_t depth;
  bool a_transposed = false;  // A is stored as depth x rows
  bool b_transposed = false;  // B is stored as columns x depth
  bool accumulate = false;    // adds to C
};

// Rows of `width` floats, whose starts lie a stride apart.
struct RowCopy {
  std::size_t rows;
  std::size_t width;
  std::size_t source_stride;
  std::size_t destination_stride;
};

struct ConvolutionShape {
  std::size_t samples;
  Window window;
  std::size_t filters;
  bool has_bias;
  bool rectify;  // forward() ends with a ReLU; the backward calls take the gradient from before it
};

// The kernel is (rows, columns, channels, filters), as in Keras. Results are overwritten.
class Convolution {
 public:
  virtual ~Convolution() = default;
  // Settles what these backward passes need, or else their first call does.
  virtual void prepare_backward(bool /*to_input*/, bool /*to_weights*/) {}
  virtual void forward(const float* input, const float* kernel, const float* bias,
                       float* output) = 0;
  virtual void backward_input(const float* kernel, const float* output_gradient,
                              float* input_gradient) = 0;
  virtual void backward_weights(const float* input, const float* output_gradient,
                                float* kernel_gradient, float* bias_gradient) = 0;
};

// Padding takes no part in a maximum or an average.
struct PoolingShape {
  std::size_t samples;
  Window window;
  PoolingKind kind;
};

class Pooling {
 public:
  virtual ~Pooling() = default;
  virtual void forward(const float* input, float* output) = 0;
  // For the latest forward().
  virtual void backward(const float* output_gradient, float* input_gradient) = 0;
};

// Images, or rows if `positions` is 1, normalised over all but their channels.
struct NormalizationShape {
  std::size_t samples;
  std::size_t positions;
  std::size_t channels;
  float epsilon;

  std::size_t rows() const { return samples * positions; }
};

// Batch normalisation by the batch's own statistics, which forward() finds and backward() reads.
class Normalization {
 public:
  virtual ~Normalization() = default;
  virtual void forward(const float* input, const float* scales, const float* offsets,
                       ChannelStatistics statistics, float* output) = 0;
  // `input_gradient` may be null.
  virtual void backward(const float* input, const float* scales, ChannelStatistics statistics,
                        const float* output_gradient, float* input_gradient, float* scale_gradient,
                        float* offset_gradient) = 0;
};

enum class CellKind : std::uint8_t { kLstm, kGru };

struct RecurrenceShape {
  std::size_t samples;
  std::size_t steps;
  std::size_t width;  // of the input
  std::size_t units;
  CellKind cell;
  CellActivation activation = CellActivation::kTanh;

  std::size_t gates() const { return cell == CellKind::kLstm ? 4 : 3; }
  std::size_t gate_floats() const { return gates() * units; }
  std::size_t bias_rows() const { return cell == CellKind::kLstm ? 1 : 2; }
};

// As in Keras: (width, gate floats), (units, gate floats) and (bias rows, gate floats).
template <typename Float>
struct CellWeights {
  Float* kernel;
  Float* recurrent_kernel;
  Float* bias;
};

// A cell run from a state of zeros. Inputs are (steps, samples, width), states (steps, samples,
// units).
class Recurrence {
 public:
  virtual ~Recurrence() = default;
  // The room in which forward() leaves what backward() needs.
  virtual std::size_t scratch_floats() const = 0;
  virtual void forward(const float* input, CellWeights<const float> weights, float* states,
                       float* scratch) = 0;
  // Once, for the latest forward(). It may spoil `state_gradients`. Either `input_gradient` or all
  // of `weight_gradients` may be null.
  virtual void backward(const float* input, CellWeights<const float> weights, const float* states,
                        float* state_gradients, float* input_gradient,
                        CellWeights<float> weight_gradients, float* scratch) = 0;
};

// Brings the fields of a batch to the device.
class Uploader {
 public:
  virtual ~Uploader() = default;
  // Starts the copy. The caller keeps `fields` unchanged until the work on them has been awaited.
  virtual void upload(std::span<const std::span<const std::byte>> fields) = 0;
  // Returns each field's address on the device, good for the work queued before the next upload.
  // Only work that is queued after this call waits for the copy.
  virtual std::vector<const void*> receive() = 0;
  virtual bool has_locked_ring() const { return false; }
};

// What a back end makes must not outlive it.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string name() const = 0;         // "cpu", "cuda:0"
  virtual std::string description() const = 0;  // the hardware and libraries
  virtual bool computes_on_host() const = 0;
  virtual std::string pci_address() const { return ""; }  // "0000:3B:00.0"
  // False once it has had to take an algorithm whose results vary from run to run.
  virtual bool is_repeatable() const { return true; }

  // Filled with zeros.
  virtual DeviceArray allocate(std::size_t floats) = 0;
  virtual void write(std::span<const float> values, float* destination) = 0;
  virtual void read(const float* source, std::span<float> values) = 0;

  // Most fields will lie in `ring`, which outlives the uploader. None exceeds its `field_bytes`.
  virtual std::unique_ptr<Uploader> uploader(std::span<std::byte> ring,
                                             std::span<const std::size_t> field_bytes) = 0;

  virtual void run(const Kernel& kernel) = 0;
  // The order of the additions is fixed, so a run repeats bit for bit.
  virtual void sum(const SumKernel& kernel, float* total) = 0;
  // Likewise. Each array of totals has the kernel's `width`; `seconds` may be null.
  virtual void sum_columns(const ColumnKernel& kernel, float* firsts, float* seconds) = 0;
  virtual void multiply(const MatrixProduct& product, const float* a, const float* b, float* c) = 0;
  virtual void copy_rows(const RowCopy& copy, const float* source, float* destination) = 0;
  virtual std::unique_ptr<Convolution> convolution(const ConvolutionShape& shape) = 0;

  // Null where the back end has nothing better than the kernels and products above, from which
  // model/ then composes one.
  virtual std::unique_ptr<Pooling> pooling(const PoolingShape& /*shape*/) { return nullptr; }
  virtual std::unique_ptr<Normalization> normalization(const NormalizationShape& /*shape*/) {
    return nullptr;
  }
  virtual std::unique_ptr<Recurrence> recurrence(const RecurrenceShape& /*shape*/) {
    return nullptr;
  }
};

}  // namespace stoker::trainer
