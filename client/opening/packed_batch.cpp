#include "client/opening/packed_batch.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "common/arithmetic.hpp"
#include "common/os/aligned_buffer.hpp"

namespace stoker {
namespace {

using Words = std::vector<std::uint64_t>;

// The size, and then stretches: each is a count of words that follow it and, in its upper half, how
// often the last of them is repeated.
void pack_bytes(std::span<const std::byte> bytes, Words& packed) {
  constexpr std::uint64_t kRepeat = std::uint64_t{1} << 32;
  packed.push_back(bytes.size());
  std::size_t head = 0;
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(std::uint64_t)) {
    std::uint64_t word = 0;
    std::memcpy(&word, &bytes[at], std::min(sizeof word, bytes.size() - at));
    if (at > 0 && word == packed.back() && packed[head] < ~std::uint64_t{0} - kRepeat) {
      packed[head] += kRepeat;
      continue;
    }
    if (at == 0 || packed[head] >= kRepeat - 1) {
      head = packed.size();
      packed.push_back(0);
    }
    ++packed[head];
    packed.push_back(word);
  }
}

std::span<std::byte> unpack_bytes(const std::uint64_t*& packed, AlignedBuffer& buffer) {
  const std::uint64_t size = *packed++;
  const std::span<std::byte> bytes = buffer.reserve(round_up(size, sizeof size));
  auto* word = reinterpret_cast<std::uint64_t*>(bytes.data());
  const std::span words(word, bytes.size() / sizeof size);
  for (const std::uint64_t* end = words.data() + words.size(); word < end;) {
    const std::uint64_t head = *packed++;
    const auto count = static_cast<std::uint32_t>(head);
    word = std::fill_n(std::copy_n(packed, count, word), head >> 32, packed[count - 1]);
    packed += count;
  }
  return bytes.first(size);
}

}  // namespace

std::vector<std::uint64_t> pack_batch(const Batch& batch) {
  Words packed{batch.fields.size(), batch.shapes.size()};
  std::vector<std::int64_t> steps(batch.size());
  std::adjacent_difference(batch.indices.begin(), batch.indices.end(), steps.begin());
  pack_bytes(std::as_bytes(std::span(steps)), packed);
  for (const std::span<const std::byte> field : batch.fields) pack_bytes(field, packed);
  for (const Shape& shape : batch.shapes) {
    packed.push_back(shape.size());
    packed.insert(packed.end(), shape.begin(), shape.end());
  }
  return packed;
}

Batch unpack_batch(std::span<const std::byte> packed) {
  const auto* word = reinterpret_cast<const std::uint64_t*>(packed.data());
  Batch batch;
  batch.fields.resize(*word++);
  batch.shapes.resize(*word++);
  const auto buffers = std::make_shared<std::vector<AlignedBuffer>>(batch.fields.size() + 1);
  batch.keep_alive = buffers;
  const std::span<std::byte> steps = unpack_bytes(word, buffers->back());
  batch.indices = {reinterpret_cast<std::int64_t*>(steps.data()), steps.size() / sizeof *word};
  std::partial_sum(batch.indices.begin(), batch.indices.end(), batch.indices.begin());
  for (std::size_t field = 0; field < batch.fields.size(); ++field)
    batch.fields[field] = unpack_bytes(word, (*buffers)[field]);
  for (Shape& shape : batch.shapes) {
    shape.assign(word + 1, word + 1 + *word);
    word += 1 + shape.size();
  }
  return batch;
}

}  // namespace stoker
