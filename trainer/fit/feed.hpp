#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/opening/stream.hpp"
#include "trainer/fit/learner.hpp"

namespace stoker::trainer {

struct FedBatch {
  Batch batch;  // holds the buffer that `examples` may point into
  Examples examples;
};

// Turns a stream's batches into floats on the device. The CPU reads float32 straight from the ring.
class Feed {
 public:
  // `arrays` has, for each array of an Examples, its field's place in the stream.
  Feed(Backend& backend, Stream& stream, std::string name, const std::vector<std::size_t>& arrays);

  Stream& stream() const { return stream_; }
  const std::string& name() const { return name_; }
  bool has_locked_ring() const { return uploader_->has_locked_ring(); }

  // Starts a batch on its way to the device. Work that is under way there doesn't wait for it.
  FedBatch next();
  // For the latest batch. They are good for the work that is queued before the next one is fetched.
  void make_examples(FedBatch& fed);

  // Throws a DataError that names the row in which the array has a value outside `range`.
  [[noreturn]] void refuse_values(const FedBatch& fed, std::size_t array, ValueRange range) const;
  // The same for NaN or infinity in any array, if there is one.
  void require_finite(const FedBatch& fed) const;

 private:
  struct UsedField {
    std::size_t place;
    DType dtype;
    std::size_t sample_values;
    std::optional<DeviceArray> converted;
  };

  Backend& backend_;
  Stream& stream_;
  std::string name_;
  std::vector<UsedField> fields_;  // each once, though it may serve several arrays
  std::vector<std::size_t> field_of_array_;
  std::unique_ptr<Uploader> uploader_;
};

// The most samples that a batch of the stream has.
std::size_t largest_batch(const Stream& stream);
// That, and the size of a short last batch.
std::vector<std::size_t> batch_sizes(const Stream& stream);

// Makes room for each size of batch that the stream has, so that no step allocates, and a model too
// large for the device fails at once.
void prepare_for(Learner& learner, const Stream& stream, bool learn);

}  // namespace stoker::trainer
