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

#include "trainer/device/kernels.hpp"
#include "trainer/device/window.hpp"

namespace stoker::trainer {

using DeviceArray = std::unique_ptr<float, void (*)(float*)>;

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
  virtual void forward(const float* input, const float* kernel, const float* bias,
                       float* output) = 0;
  virtual void backward_input(const float* kernel, const float* output_gradient,
                              float* input_gradient) = 0;
  virtual void backward_weights(const float* input, const float* output_gradient,
                                float* kernel_gradient, float* bias_gradient) = 0;
};

enum class PoolingKind : std::uint8_t { kMax, kAverage };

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
  virtual void backward(const float* input, const float* output, const float* output_gradient,
                        float* input_gradient) = 0;
};

// Brings the fields of a batch to the device.
class Uploader {
 public:
  virtual ~Uploader() = default;
  // Returns each field's address on the device, good for the work queued before the next upload.
  // The caller keeps `fields` unchanged until that work has been awaited.
  virtual std::vector<const void*> upload(std::span<const std::span<const std::byte>> fields) = 0;
};

// What a back end makes must not outlive it.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string name() const = 0;         // "cpu", "cuda:0"
  virtual std::string description() const = 0;  // the hardware and libraries
  virtual bool computes_on_host() const = 0;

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
  virtual void multiply(const MatrixProduct& product, const float* a, const float* b, float* c) = 0;
  virtual void copy_rows(const RowCopy& copy, const float* source, float* destination) = 0;
  virtual std::unique_ptr<Convolution> convolution(const ConvolutionShape& shape) = 0;
  virtual std::unique_ptr<Pooling> pooling(const PoolingShape& shape) = 0;
};

}  // namespace stoker::trainer
