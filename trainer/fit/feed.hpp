#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/opening/stream.hpp"
#include "common/os/clock.hpp"
#include "trainer/model/learner.hpp"
#include "trainer/ranks/ranks.hpp"

namespace stoker::trainer {

struct BatchSize {
  std::size_t samples;  // that this rank computes with
  BatchShare share;
  std::size_t first = 0;  // of them, in its stream's batch

  // Of all ranks, without their repeats.
  std::size_t counted() const { return share.is_shared() ? share.all_samples : samples; }
};

struct FedBatch {
  Batch batch;             // holds the buffer that `arrays` may point into
  Clock::duration waited;  // for the stream and other ranks', but not for the upload
  BatchSize size;
  std::vector<const void*> arrays;  // on the device
};

// Brings a stream's batches to the device, in their own types. The CPU reads them in the ring.
class Feed {
 public:
  // `arrays` has, for each array of a step, its field's place in the stream.
  Feed(Backend& backend, Ranks& ranks, Stream& stream, std::string name,
       const std::vector<std::size_t>& arrays);

  Stream& stream() const { return stream_; }
  Ranks& ranks() const { return ranks_; }
  const std::string& name() const { return name_; }
  bool has_locked_ring() const { return uploader_->has_locked_ring(); }

  StepForm form(Purpose purpose, const BatchSize& size) const {
    return {purpose, size.samples, forms_, size.share};
  }
  // Compiles the step for each size of batch that the stream has, so that no step allocates, and a
  // model too large for the device fails at once.
  void prepare(Learner& learner, Purpose purpose) const;

  // Returns once every rank has its batch, and rank 0 means to take the step.
  // Work that is under way on the device doesn't wait for it. Its arrays are good for the work that
  // is queued before the next one is fetched.
  FedBatch next();

  // Throws a DataError that names the row which failed the check.
  [[noreturn]] void refuse_values(const FedBatch& fed, const ValueCheck& check) const;

 private:
  struct UsedField {
    std::size_t place;
    Element element;
    std::size_t sample_values;
    std::size_t sample_bytes;
  };

  Backend& backend_;
  Ranks& ranks_;
  Stream& stream_;
  std::string name_;
  std::vector<UsedField> fields_;  // each once, though it may serve several arrays
  std::vector<std::size_t> field_of_array_;
  std::vector<ArrayForm> forms_;
  std::vector<BatchSize> sizes_;
  std::unique_ptr<Uploader> uploader_;
};

// Those of a pass's first batch and of its last, which may be the same. If the stream isn't shared
// out among the ranks, each takes its part of each batch.
std::vector<BatchSize> batch_sizes(const Stream& stream, const Ranks& ranks);

std::vector<ArrayForm> array_forms(const Stream& stream, const std::vector<std::size_t>& arrays);

}  // namespace stoker::trainer
