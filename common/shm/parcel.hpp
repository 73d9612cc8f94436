// The ring of a crew that runs Python, whose batches may have any size.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>
#include "common/shm/segment.hpp"
#include "common/shm/shared.hpp"

namespace stoker {

// A pickle, and then the memory of its arrays.
using ParcelParts = std::vector<std::span<std::byte>>;

std::uint64_t parcel_bytes(const ParcelParts& parts);
// Each part starts on a cache line.
void write_parcel(const ParcelParts& parts, std::span<std::byte> room);
ParcelParts parts_of_parcel(std::span<std::byte> parcel);

// One buffer: a header, the consumer's request, and then a worker's reply, so that a request
// outlasts any attempt at it. Buffers lie far apart in a segment with holes, and each is allocated
// as far as it has been needed.
class ParcelBuffer {
 public:
  static constexpr std::uint64_t kStrideBytes = std::uint64_t{1} << 36;

  struct alignas(kCacheLineBytes) Header {
    Shared<bool> is_unwanted{false};
    std::uint64_t request_bytes = 0;
    std::uint64_t reply_bytes = 0;
  };

  ParcelBuffer(int ring, std::uint32_t index);

  Header& header() const { return mapping_.as<Header>().front(); }
  // The four calls below may replace it with a larger one.
  const Mapping& mapping() const { return mapping_; }

  void write_request(const ParcelParts& parts);
  std::span<std::byte> request();
  void write_reply(const ParcelParts& parts);
  std::span<std::byte> reply();

 private:
  std::span<std::byte> range(std::uint64_t start, std::uint64_t bytes);
  void write_at(std::uint64_t start, const ParcelParts& parts);

  int ring_;
  std::uint64_t offset_;
  std::uint64_t allocated_ = 0;  // as far as this process knows
  Mapping mapping_;
};

}  // namespace stoker
