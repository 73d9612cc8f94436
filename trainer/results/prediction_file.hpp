#pragma once

#include <span>
#include <vector>

#include "client/repack/pending_file.hpp"
#include "trainer/files/hdf5_file.hpp"
#include "trainer/model/network.hpp"

namespace stoker::trainer {

// The HDF5 file of `stoker predict`: "indices", a dataset for each output, and any others. Values
// go straight to their places in the file, so memory holds one batch.
class PredictionFile {
 public:
  PredictionFile(PendingFile& file, std::span<const Port> outputs, std::uint64_t samples);

  const std::vector<ArrayOutline>& arrays() const { return arrays_; }
  const ArrayOutline& output(std::size_t index) const { return arrays_[index + 1]; }

  // Returns its place in arrays(). A name that is taken gets a "_" added.
  std::size_t add_array(const std::string& name, Shape sample_shape, DType dtype);
  // After the last of those. Takes the disk's space at once, where the file system can.
  void lay_out();

  void append(std::span<const std::int64_t> indices, std::span<const std::vector<float>> outputs);
  void append(std::size_t array, std::span<const std::byte> bytes);
  void publish();

 private:
  PendingFile& file_;
  std::vector<ArrayOutline> arrays_;
  std::vector<std::uint64_t> offsets_;  // of each array's next value
  std::vector<std::uint64_t> ends_;
  std::uint64_t samples_;
  std::uint64_t unsynced_bytes_ = 0;
};

}  // namespace stoker::trainer
