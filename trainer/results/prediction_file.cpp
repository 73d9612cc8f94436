#include "trainer/results/prediction_file.hpp"

#include <algorithm>

#include "common/error.hpp"

namespace stoker::trainer {
namespace {

// So that the last sync is short.
constexpr std::uint64_t kMostUnsyncedBytes = 256 << 20;

// As asked, unless HDF5 can't have that or it is taken.
std::string dataset_name(std::string name, std::span<const ArrayOutline> earlier) {
  std::ranges::replace(name, '/', '_');
  std::ranges::replace(name, '\0', '_');
  while (name.empty() || name == "." ||
         std::ranges::count(earlier, name, &ArrayOutline::name) > 0) {
    name += '_';
  }
  return name;
}

}  // namespace

PredictionFile::PredictionFile(PendingFile& file, std::span<const Port> outputs,
                               std::uint64_t samples)
    : file_(file), samples_(samples) {
  add_array("indices", {}, DType::kInt64);
  for (const Port& output : outputs) add_array(output.name, output.shape, DType::kFloat32);
}

std::size_t PredictionFile::add_array(const std::string& name, Shape sample_shape, DType dtype) {
  sample_shape.insert(sample_shape.begin(), samples_);
  arrays_.push_back({dataset_name(name, arrays_), sample_shape, dtype});
  return arrays_.size() - 1;
}

void PredictionFile::lay_out() {
  const FileOutline outline = outline_hdf5_file(arrays_);
  offsets_ = outline.array_offsets;
  for (const ArrayOutline& array : arrays_) {
    ends_.push_back(offsets_[ends_.size()] + element_count(array.shape) * dtype_size(array.dtype));
  }
  file_.write(outline.bytes - 1, std::as_bytes(std::span("", 1)));
  file_.reserve();
  for (const auto& [offset, bytes] : outline.metadata) {
    file_.write(offset, std::as_bytes(std::span(bytes)));
  }
}

void PredictionFile::append(std::span<const std::int64_t> indices,
                            std::span<const std::vector<float>> outputs) {
  append(0, std::as_bytes(indices));
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    append(i + 1, std::as_bytes(std::span(outputs[i])));
  }
}

void PredictionFile::append(std::size_t array, std::span<const std::byte> bytes) {
  require(offsets_[array] + bytes.size() <= ends_[array], "a pass has each sample once");
  file_.write(offsets_[array], bytes);
  offsets_[array] += bytes.size();
  unsynced_bytes_ += bytes.size();
  if (unsynced_bytes_ < kMostUnsyncedBytes) return;
  file_.sync();
  unsynced_bytes_ = 0;
}

void PredictionFile::publish() {
  require(offsets_ == ends_, "a pass has every sample");
  file_.sync();
  file_.publish();
}

}  // namespace stoker::trainer
