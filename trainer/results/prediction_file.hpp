#pragma once

#include <span>
#include <vector>

#include "client/repack/pending_file.hpp"
#include "trainer/files/hdf5_file.hpp"
#include "trainer/model/graph.hpp"

namespace stoker::trainer {

// The HDF5 file of `stoker predict`: "indices", and a dataset for each output. Values go straight
// to their places in the file, so memory holds one batch.
class PredictionFile {
 public:
  // Takes the disk's space at once, where the file system can.
  PredictionFile(PendingFile& file, std::span<const Port> outputs, std::uint64_t samples);

  const std::vector<ArrayOutline>& arrays() const { return arrays_; }

  void append(std::span<const std::int64_t> indices, std::span<const std::vector<float>> outputs);
  void publish();

 private:
  void append_to(std::size_t array, std::span<const std::byte> bytes);

  PendingFile& file_;
  std::vector<ArrayOutline> arrays_;
  std::vector<std::uint64_t> offsets_;  // of each array's next value
  std::uint64_t samples_left_;
  std::uint64_t unsynced_bytes_ = 0;
};

}  // namespace stoker::trainer
