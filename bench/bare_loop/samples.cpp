// The samples of layouts.py. A batch is their numbers, and then its fields.
#include <algorithm>
#include <cstring>
#include <random>

#include "bench/bare_loop/loop.hpp"

namespace bare {
namespace {

char* put_numbers(char* batch, Numbers numbers) {
  std::memcpy(batch, numbers.data(), numbers.size_bytes());
  return batch + numbers.size_bytes();
}

struct Episodes {
  std::uint64_t window = 0;
  Numbers real_steps;  // of each sample's window
  Numbers row_bytes;
  std::vector<const char*> fields;  // with a window's room after them
  std::uint64_t sample_bytes = 0;
};

class EpisodesLoop final : public Loop {
 public:
  EpisodesLoop(const Episodes& data, Numbers samples, std::size_t batch_size)
      : Loop(samples, batch_size, batch_size * data.sample_bytes), data_(data) {}

  bool go_on(Clock::time_point /*deadline*/) override {
    const Numbers rows = samples_of(batches_);
    char* target = put_numbers(buffer(batches_++), rows);
    short_.clear();
    for (std::size_t sample = 0; sample < rows.size(); ++sample) {
      if (data_.real_steps[rows[sample]] < data_.window) short_.push_back(sample);
    }
    for (std::size_t field = 0; field < data_.fields.size(); ++field) {
      const std::uint64_t bytes = data_.row_bytes[field];
      gather(target, data_.fields[field], bytes, data_.window * bytes, rows);
      for (const std::size_t sample : short_) {
        const std::uint64_t real = data_.real_steps[rows[sample]];
        for (std::uint64_t step = real; step < data_.window; ++step) {
          std::memcpy(target + (sample * data_.window + step) * bytes,
                      data_.fields[field] + (rows[sample] + real - 1) * bytes, bytes);
        }
      }
      target += rows.size() * data_.window * bytes;
    }
    std::memset(target, 1, rows.size() * data_.window);
    for (const std::size_t sample : short_) {
      const std::uint64_t real = data_.real_steps[rows[sample]];
      std::memset(target + sample * data_.window + real, 0, data_.window - real);
    }
    return true;
  }

 private:
  const Episodes& data_;
  std::vector<std::size_t> short_;
};

struct Tokens {
  std::uint64_t longest = 0;
  Numbers starts;
  const char* values = nullptr;
};

// Lengths come before the tokens.
class TokensLoop final : public Loop {
 public:
  TokensLoop(const Tokens& data, Numbers samples, std::size_t batch_size)
      : Loop(samples, batch_size, batch_size * (16 + 4 * data.longest)),
        data_(data),
        lengths_(batch_size) {}

  bool go_on(Clock::time_point /*deadline*/) override {
    constexpr std::size_t kAhead = 3;
    const Numbers rows = samples_of(batches_);
    for (std::size_t sample = 0; sample < rows.size(); ++sample)
      lengths_[sample] = data_.starts[rows[sample] + 1] - data_.starts[rows[sample]];
    char* target = put_numbers(put_numbers(buffer(batches_++), rows), lengths_);
    const std::uint64_t room = 4 * std::ranges::max(lengths_);
    for (std::size_t sample = 0; sample < rows.size(); ++sample, target += room) {
      const std::size_t coming = std::min(sample + kAhead, rows.size() - 1);
      for (std::uint64_t at = 0; at < 4 * lengths_[coming] + 63; at += 64)
        __builtin_prefetch(data_.values + 4 * data_.starts[rows[coming]] + at);
      const std::uint64_t bytes = 4 * lengths_[sample];
      std::memcpy(target, data_.values + 4 * data_.starts[rows[sample]], bytes);
      std::memset(target + bytes, 0, room - bytes);
    }
    return true;
  }

 private:
  const Tokens& data_;
  std::vector<std::uint64_t> lengths_;
};

struct Matrix {
  std::uint64_t columns = 0;
  std::uint64_t mixing = 0;
  std::uint64_t block_rows = 0;
  std::uint64_t chunk_entries = 0;
  Numbers starts;
  Chunks values;  // float32
  Chunks places;  // int32
};

// Inflates a few blocks of rows straight into their room, and deals them out.
class SparseLoop final : public Loop {
 public:
  SparseLoop(const Matrix& data, Numbers samples, std::size_t batch_size)
      : Loop(samples, batch_size, batch_size * (8 + 4 * data.columns)),
        data_(data),
        blocks_((data.starts.size() - 1) / data.block_rows),
        order_(shuffled(data.mixing * data.block_rows)),
        row_(allocate(4 * data.columns)) {
    std::uint64_t most = 0;
    for (std::uint64_t row = 0; row < blocks_ * data.block_rows; row += data.block_rows)
      most = std::max(most, data.starts[row + data.block_rows] - data.starts[row]);
    const std::uint64_t bytes = 4 * (most + 2 * data.chunk_entries);
    while (pool_.size() < data.mixing) pool_.push_back({0, 0, allocate(bytes), allocate(bytes)});
  }

  bool go_on(Clock::time_point /*deadline*/) override {
    for (Block& block : pool_) load(block, (samples_.front() + blocks_read_++) % blocks_);
    for (Numbers rest = order_; rest.size() >= batch_size_; rest = rest.subspan(batch_size_)) {
      char* batch = buffer(batches_++);
      for (std::size_t sample = 0; sample < batch_size_; ++sample) {
        const Block& block = pool_[rest[sample] / data_.block_rows];
        const std::uint64_t row = block.first_row + rest[sample] % data_.block_rows;
        put_numbers(batch + 8 * sample, {&row, 1});
        make_dense(block, row, batch + 8 * batch_size_ + 4 * sample * data_.columns);
      }
    }
    return true;
  }

 private:
  struct Block {
    std::uint64_t first_row;
    std::uint64_t first_entry;
    char* values;
    char* places;
  };

  void load(Block& block, std::uint64_t number) const {
    block.first_row = number * data_.block_rows;
    std::uint64_t chunk = data_.starts[block.first_row] / data_.chunk_entries;
    block.first_entry = chunk * data_.chunk_entries;
    const std::uint64_t end = data_.starts[block.first_row + data_.block_rows];
    for (char *values = block.values, *places = block.places; chunk * data_.chunk_entries < end;
         ++chunk) {
      values = data_.values.inflate(chunk, values);
      places = data_.places.inflate(chunk, places);
    }
  }

  void make_dense(const Block& block, std::uint64_t row, char* target) {
    auto* dense = static_cast<float*>(std::memset(streams ? row_ : target, 0, 4 * data_.columns));
    const auto* values = reinterpret_cast<const float*>(block.values);
    const auto* places = reinterpret_cast<const std::int32_t*>(block.places);
    const std::uint64_t end = data_.starts[row + 1] - block.first_entry;
    for (std::uint64_t entry = data_.starts[row] - block.first_entry; entry < end; ++entry)
      dense[places[entry]] = values[entry];
    if (streams) copy(target, row_, 4 * data_.columns);
  }

  const Matrix& data_;
  std::uint64_t blocks_;
  std::vector<std::uint64_t> order_;
  char* row_;
  std::vector<Block> pool_;
  std::uint64_t blocks_read_ = 0;
};

// A patch has a chunk's shape. Its fields are of uint16 and uint8.
constexpr std::size_t kSide = 64;
constexpr std::size_t kVoxels = kSide * kSide * kSide;
constexpr std::size_t kMostChunks = 64;

struct Volume {
  Numbers grid;
  Chunks raw;
  Chunks label;
};

struct Volumes {
  std::uint64_t patches_each = 0;
  std::uint64_t mixing = 0;
  std::vector<Volume> all;
};

// Inflates the chunks that a few volumes' patches touch, and leaves them as they are. Corners come
// before the fields.
class PatchesLoop final : public Loop {
 public:
  PatchesLoop(const Volumes& data, Numbers samples, std::size_t batch_size)
      : Loop(samples, batch_size, batch_size * (32 + 3 * kVoxels)),
        data_(data),
        order_(shuffled(data.mixing * data.patches_each)),
        patches_(order_.size()),
        pool_(allocate(data.mixing * kMostChunks * 3 * kVoxels)) {}

  bool go_on(Clock::time_point /*deadline*/) override {
    for (std::uint64_t place = 0; place < data_.mixing; ++place)
      load(place, (samples_.front() + volumes_read_++) % data_.all.size());
    for (Numbers rest = order_; rest.size() >= batch_size_; rest = rest.subspan(batch_size_)) {
      char* batch = buffer(batches_++);
      char* fields = batch + 32 * batch_size_;
      for (std::size_t sample = 0; sample < batch_size_; ++sample) {
        const Patch& patch = patches_[rest[sample]];
        put_numbers(batch + 8 * sample, {&patch.number, 1});
        put_numbers(batch + 8 * batch_size_ + 24 * sample, patch.corner);
        cut<2>(patch, patch.chunks, fields + 2 * sample * kVoxels);
        cut<1>(patch, patch.chunks + 2 * kMostChunks * kVoxels,
               fields + (2 * batch_size_ + sample) * kVoxels);
      }
    }
    return true;
  }

 private:
  struct Patch {
    std::uint64_t number;
    std::array<std::uint64_t, 3> corner;
    Numbers grid;
    const char* chunks;
  };

  static std::uint64_t chunk_at(Numbers grid, std::uint64_t z, std::uint64_t y, std::uint64_t x) {
    return (z / kSide * grid[1] + y / kSide) * grid[2] + x / kSide;
  }

  void load(std::uint64_t place, std::uint64_t number) {
    const Volume& volume = data_.all[number];
    char* chunks = pool_ + place * kMostChunks * 3 * kVoxels;
    std::array<bool, kMostChunks> is_touched{};
    for (std::uint64_t index = 0; index < data_.patches_each; ++index) {
      Patch& patch = patches_[place * data_.patches_each + index];
      patch = {number * data_.patches_each + index, {}, volume.grid, chunks};
      for (std::size_t axis = 0; axis < 3; ++axis)
        patch.corner[axis] = random_() % ((volume.grid[axis] - 1) * kSide + 1);
      for (unsigned far = 0; far < 8; ++far) {
        const auto end = [&](int axis) {
          return patch.corner[axis] + (far >> axis & 1) * (kSide - 1);
        };
        is_touched.at(chunk_at(volume.grid, end(0), end(1), end(2))) = true;
      }
    }
    for (std::uint64_t chunk = 0; chunk < volume.raw.count(); ++chunk) {
      if (!is_touched.at(chunk)) continue;
      volume.raw.inflate(chunk, chunks + 2 * chunk * kVoxels);
      volume.label.inflate(chunk, chunks + (2 * kMostChunks + chunk) * kVoxels);
    }
  }

  template <std::size_t kBytes>
  void cut(const Patch& patch, const char* chunks, char* target) {
    constexpr std::size_t kRun = kSide * kBytes;
    const auto [first_z, first_y, x] = patch.corner;
    for (std::uint64_t z = first_z; z < first_z + kSide; ++z, target += kSide * kRun) {
      char* plane = streams ? plane_.data() : target;
      for (std::uint64_t y = first_y; y < first_y + kSide; ++y, plane += kRun) {
        const char* left = chunks + chunk_at(patch.grid, z, y, x) * kVoxels * kBytes +
                           (z % kSide * kSide + y % kSide) * kRun;
        std::array<char, 2 * kRun> both;
        for (std::size_t side = 0; side < 2; ++side) {
          const char* run = left + side * kVoxels * kBytes;
          for (std::size_t at = 0; at < kRun; at += 64) __builtin_prefetch(run + kSide * kRun + at);
          std::memcpy(both.data() + side * kRun, run, kRun);
        }
        std::memcpy(plane, both.data() + x % kSide * kBytes, kRun);
      }
      if (streams) copy(target, plane_.data(), kSide * kRun);
    }
  }

  const Volumes& data_;
  std::vector<std::uint64_t> order_;
  std::vector<Patch> patches_;
  char* pool_;
  std::array<char, 2 * kSide * kSide> plane_{};
  std::mt19937_64 random_{0};
  std::uint64_t volumes_read_ = 0;
};

template <typename Kind, typename Data>
MakeLoop maker_of(Data data, std::size_t batch_size) {
  return [batch_size, kept = std::make_shared<Data>(std::move(data))](Numbers samples) {
    return std::make_unique<Kind>(*kept, samples, batch_size);
  };
}

}  // namespace

MakeLoop episodes_loop(Job& job, std::size_t batch_size) {
  Episodes data{job.number(), job.numbers(), job.numbers()};
  data.sample_bytes = 8 + data.window;
  for (const std::uint64_t bytes : data.row_bytes) {
    data.fields.push_back(job.bytes().data());
    data.sample_bytes += data.window * bytes;
  }
  return maker_of<EpisodesLoop>(std::move(data), batch_size);
}

MakeLoop tokens_loop(Job& job, std::size_t batch_size) {
  return maker_of<TokensLoop>(Tokens{job.number(), job.numbers(), job.bytes().data()}, batch_size);
}

MakeLoop sparse_loop(Job& job, std::size_t batch_size) {
  const char* file = map_file(job.text(), true);
  const Numbers facts = job.numbers();
  return maker_of<SparseLoop>(Matrix{facts[0],
                                     facts[1],
                                     facts[2],
                                     facts[3],
                                     job.numbers(),
                                     {file, job.numbers()},
                                     {file, job.numbers()}},
                              batch_size);
}

MakeLoop patches_loop(Job& job, std::size_t batch_size) {
  const Numbers facts = job.numbers();
  Volumes data{facts[0], facts[1]};
  while (data.all.size() < facts[2]) {
    const char* file = map_file(job.text(), true);
    data.all.push_back({job.numbers(), {file, job.numbers()}, {file, job.numbers()}});
  }
  return maker_of<PatchesLoop>(std::move(data), batch_size);
}

}  // namespace bare
