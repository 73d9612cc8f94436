// Rows and windows of float32. A batch is its fields, one after another.
#include <fcntl.h>
#include <liburing.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "bench/bare_loop/loop.hpp"

namespace bare {
namespace {

struct Field {
  std::uint64_t offset = 0;  // in the file, or in what is held
  std::uint64_t stride = 0;
  std::uint64_t sample_bytes = 0;
  std::uint64_t width = 0;  // of the last axis
  Numbers chunk;
  Chunks chunks;
  const char* rows = nullptr;  // unless they must be inflated
  std::uint64_t place = 0;     // in a batch
};

struct Table {
  std::string path;
  std::uint64_t mixing = 0;
  std::vector<Field> fields;
  std::uint64_t batch_bytes = 0;
};

class TableLoop : public Loop {
 public:
  TableLoop(const Table& table, Numbers samples, std::size_t batch_size)
      : Loop(samples, batch_size, table.batch_bytes), table_(table) {}

 protected:
  const Table& table_;
  char* scratch_ = allocate(4 << 20);
};

// Each row is in memory, or is a shuffled gzip chunk.
class ByRow final : public TableLoop {
 public:
  using TableLoop::TableLoop;

  bool go_on(Clock::time_point /*deadline*/) override {
    const Numbers rows = samples_of(batches_);
    char* batch = buffer(batches_++);
    for (const Field& field : table_.fields) {
      if (field.rows == nullptr) {
        inflate_rows(field, rows, batch + field.place);
      } else {
        gather(batch + field.place, field.rows, field.stride, field.sample_bytes, rows);
      }
    }
    return true;
  }

 private:
  void inflate_rows(const Field& field, Numbers rows, char* target) {
    const std::size_t count = field.sample_bytes / 4;
    const char* __restrict planes = scratch_;
    char* __restrict values = scratch_ + (field.sample_bytes / kPage + 1) * kPage;
    for (const std::uint64_t row : rows) {
      field.chunks.inflate(row, scratch_);
      for (std::size_t value = 0; value < count; ++value) {
        for (std::size_t byte = 0; byte < 4; ++byte)
          values[4 * value + byte] = planes[byte * count + value];
      }
      copy(target, values, field.sample_bytes);
      target += field.sample_bytes;
    }
  }
};

// Inflates a few bands of tiles, and deals their rows out.
class ByBand final : public TableLoop {
 public:
  ByBand(const Table& table, Numbers samples, std::size_t batch_size)
      : TableLoop(table, samples, batch_size), order_(shuffled(table.mixing * band_rows())) {
    for (const Field& field : table.fields)
      pools_.push_back(allocate(order_.size() * field.sample_bytes));
  }

  bool go_on(Clock::time_point /*deadline*/) override {
    const Field& leader = table_.fields.front();
    for (std::uint64_t place = 0; place < table_.mixing; ++place) {
      const std::uint64_t band =
          (samples_.front() + bands_read_++) % (leader.chunks.count() / tiles_of(leader));
      for (std::size_t index = 0; index < pools_.size(); ++index) {
        const Field& field = table_.fields[index];
        const std::uint64_t bytes = band_rows() * field.sample_bytes;
        if (field.rows == nullptr) {
          inflate_band(field, band, pools_[index] + place * bytes);
        } else {
          std::memcpy(pools_[index] + place * bytes, field.rows + band * bytes, bytes);
        }
      }
    }
    for (Numbers rest = order_; rest.size() >= batch_size_; rest = rest.subspan(batch_size_)) {
      char* batch = buffer(batches_++);
      for (std::size_t index = 0; index < pools_.size(); ++index) {
        const Field& field = table_.fields[index];
        gather(batch + field.place, pools_[index], field.sample_bytes, field.sample_bytes,
               rest.first(batch_size_));
      }
    }
    return true;
  }

 private:
  std::uint64_t band_rows() const { return table_.fields.front().chunk[0]; }
  static std::uint64_t length_of(const Field& field) {
    return field.sample_bytes / 4 / field.width;
  }
  static std::uint64_t tiles_of(const Field& field) {
    return (length_of(field) + field.chunk[1] - 1) / field.chunk[1] * field.width;
  }

  void inflate_band(const Field& field, std::uint64_t band, char* rows) {
    const std::uint64_t length = length_of(field);
    check(field.chunk[2] == 1, "chunks are one column wide");
    for (std::uint64_t tile = 0; tile < tiles_of(field); ++tile) {
      field.chunks.inflate(band * tiles_of(field) + tile, scratch_);
      const auto* values = reinterpret_cast<const float*>(scratch_);
      const std::uint64_t first = tile / field.width * field.chunk[1];
      const std::uint64_t steps = std::min(field.chunk[1], length - first);
      float* target = reinterpret_cast<float*>(rows) + first * field.width + tile % field.width;
      for (std::uint64_t row = 0; row < field.chunk[0]; ++row) {
        for (std::uint64_t at = 0; at < steps * field.width; at += 16)
          __builtin_prefetch(target + 8 * length * field.width + at, 1);
        for (std::uint64_t step = 0; step < steps; ++step)
          target[step * field.width] = values[step];
        values += field.chunk[1];
        target += length * field.width;
      }
    }
  }

  std::vector<std::uint64_t> order_;
  std::vector<char*> pools_;
  std::uint64_t bands_read_ = 0;
};

// The queue never drains, not even between batches. The last field is small, and is held.
class Direct final : public TableLoop {
 public:
  Direct(const Table& table, Numbers samples, std::size_t batch_size)
      : TableLoop(table, samples, batch_size),
        file_(open(table.path.c_str(), O_RDONLY | O_DIRECT)),
        sector_(pread(file_, scratch_, 512, 512) == 512 ? 512 : kPage),
        bytes_(table.fields.front().sample_bytes),
        room_((bytes_ / kPage + 2) * kPage) {
    check(file_ >= 0 && io_uring_queue_init(kDepth, &ring_, 0) == 0, "io_uring with O_DIRECT");
  }

  bool go_on(Clock::time_point deadline) override {
    for (std::size_t place = 0; place < kDepth; ++place) launch(place, deadline);
    for (std::size_t landed = 0; landed < launched_;) {
      io_uring_submit_and_wait(&ring_, std::min(kLandedTogether, launched_ - landed));
      for (io_uring_cqe* done = nullptr; io_uring_peek_cqe(&ring_, &done) == 0; ++landed) {
        const std::size_t place = done->user_data;
        const auto [target, lead] = flights_.at(place);
        check(done->res >= static_cast<int>(lead + bytes_), "read");
        io_uring_cqe_seen(&ring_, done);
        copy(target, scratch_ + place * room_ + lead, bytes_);
        launch(place, deadline);
      }
    }
    return false;
  }

 private:
  static constexpr unsigned kDepth = 128;
  static constexpr std::size_t kLandedTogether = 32;

  void launch(std::size_t place, Clock::time_point deadline) {
    const std::size_t read = launched_ % ((table_.fields.size() - 1) * batch_size_);
    if (read == 0) {
      if (batches_ == samples_.size() / batch_size_ || (batches_ > 0 && Clock::now() > deadline))
        return;
      const Field& labels = table_.fields.back();
      gather(buffer(batches_) + labels.place, labels.rows, labels.stride, labels.sample_bytes,
             samples_of(batches_));
      ++batches_;
    }
    const Field& field = table_.fields[read / batch_size_];
    const std::size_t sample = launched_++ % batch_size_;
    const std::uint64_t offset = field.offset + samples_of(batches_ - 1)[sample] * bytes_;
    const std::uint64_t lead = offset % sector_;
    flights_.at(place) = {buffer(batches_ - 1) + field.place + sample * bytes_, lead};
    io_uring_sqe* request = io_uring_get_sqe(&ring_);
    io_uring_prep_read(request, file_, scratch_ + place * room_,
                       (lead + bytes_ + sector_ - 1) / sector_ * sector_, offset - lead);
    request->user_data = place;
  }

  int file_;
  std::uint64_t sector_;
  std::uint64_t bytes_;
  std::size_t room_;
  io_uring ring_{};
  std::array<std::pair<char*, std::uint64_t>, kDepth> flights_{};  // target, and lead
  std::size_t launched_ = 0;
};

}  // namespace

MakeLoop rows_loop(Job& job, std::size_t batch_size, const std::string& method) {
  const auto table = std::make_shared<Table>(Table{job.text(), job.number()});
  const char* file = map_file(table->path, method != "direct");
  const char* held = job.bytes().data();
  table->fields.resize(job.number());
  for (Field& field : table->fields) {
    const Numbers facts = job.numbers();
    field = {facts[1], facts[2], facts[3], facts[4], job.numbers(), {file, job.numbers()}};
    if (facts[0] != 0) field.rows = held + field.offset;
    if (facts[0] == 0 && field.chunk.empty()) field.rows = file + field.offset;
    field.place = table->batch_bytes;
    table->batch_bytes += batch_size * field.sample_bytes;
  }
  return [=](Numbers samples) -> std::unique_ptr<Loop> {
    if (method == "direct") return std::make_unique<Direct>(*table, samples, batch_size);
    if (method == "bands") return std::make_unique<ByBand>(*table, samples, batch_size);
    return std::make_unique<ByRow>(*table, samples, batch_size);
  };
}

}  // namespace bare
