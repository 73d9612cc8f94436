#include "trainer/results/prediction_file.hpp"

#include <algorithm>

#include "common/error.hpp"

namespace stoker::trainer {
namespace {

// So that the last sync is short.
constexpr std::uint64_t kMostUnsyncedBytes = 256 << 20;

// The output's own, unless HDF5 can't have that or it is taken.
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
    : file_(file), arrays_{{"indices", {samples}, DType::kInt64}}, samples_left_(samples) {
  for (const Port& output : outputs) {
    Shape shape = output.tensor.shape;
    shape.insert(shape.begin(), samples);
    arrays_.push_back({dataset_name(output.name, arrays_), shape, DType::kFloat32});
  }
  const FileOutline outline = outline_hdf5_file(arrays_);
  offsets_ = outline.array_offsets;
  file_.write(outline.bytes - 1, std::as_bytes(std::span("", 1)));
  file_.reserve();
  for (const auto& [offset, bytes] : outline.metadata) {
    file_.write(offset, std::as_bytes(std::span(bytes)));
  }
}

void PredictionFile::append(std::span<const std::int64_t> indices,
                            std::span<const std::vector<float>> outputs) {
  require(indices.size() <= samples_left_, "a pass has each sample once");
  samples_left_ -= indices.size();
  append_to(0, std::as_bytes(indices));
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    append_to(i + 1, std::as_bytes(std::span(outputs[i])));
  }
  if (unsynced_bytes_ < kMostUnsyncedBytes) return;
  file_.sync();
  unsynced_bytes_ = 0;
}

void PredictionFile::publish() {
  require(samples_left_ == 0, "a pass has every sample");
  file_.sync();
  file_.publish();
}

void PredictionFile::append_to(std::size_t array, std::span<const std::byte> bytes) {
  file_.write(offsets_[array], bytes);
  offsets_[array] += bytes.size();
  unsynced_bytes_ += bytes.size();
}

}  // namespace stoker::trainer
