#include "common/shm/parcel.hpp"

#include <fmt/format.h>
#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include "common/arithmetic.hpp"
#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kLeastMappedBytes = 64 * kKiB;

// The count of parts, and the size of each.
std::uint64_t table_bytes(std::uint64_t parts) {
  return round_up((parts + 1) * sizeof(std::uint64_t), kCacheLineBytes);
}

}  // namespace

std::uint64_t parcel_bytes(const ParcelParts& parts) {
  std::uint64_t bytes = table_bytes(parts.size());
  for (const auto part : parts) bytes += round_up(part.size(), kCacheLineBytes);
  return bytes;
}

void write_parcel(const ParcelParts& parts, std::span<std::byte> room) {
  auto* table = reinterpret_cast<std::uint64_t*>(room.data());
  *table++ = parts.size();
  std::uint64_t at = table_bytes(parts.size());
  for (const auto part : parts) {
    *table++ = part.size();
    std::ranges::copy(part, room.subspan(at).begin());
    at += round_up(part.size(), kCacheLineBytes);
  }
}

ParcelParts parts_of_parcel(std::span<std::byte> parcel) {
  const auto* table = reinterpret_cast<const std::uint64_t*>(parcel.data());
  ParcelParts parts(*table++);
  std::uint64_t at = table_bytes(parts.size());
  for (auto& part : parts) {
    require(at + *table <= parcel.size(), "a parcel holds its parts");
    part = parcel.subspan(at, *table++);
    at += round_up(part.size(), kCacheLineBytes);
  }
  return parts;
}

ParcelBuffer::ParcelBuffer(int ring, std::uint32_t index)
    : ring_(ring), offset_(index * kStrideBytes), mapping_(ring, offset_, kLeastMappedBytes) {}

void ParcelBuffer::write_request(const ParcelParts& parts) {
  write_at(sizeof(Header), parts);
  header().is_unwanted.store(false, std::memory_order_relaxed);
  header().request_bytes = parcel_bytes(parts);
}

std::span<std::byte> ParcelBuffer::request() {
  return range(sizeof(Header), header().request_bytes);
}

void ParcelBuffer::write_reply(const ParcelParts& parts) {
  write_at(sizeof(Header) + header().request_bytes, parts);
  header().reply_bytes = parcel_bytes(parts);
}

std::span<std::byte> ParcelBuffer::reply() {
  return range(sizeof(Header) + header().request_bytes, header().reply_bytes);
}

std::span<std::byte> ParcelBuffer::range(std::uint64_t start, std::uint64_t bytes) {
  if (start + bytes > mapping_.bytes().size())
    mapping_ = Mapping(ring_, offset_, std::bit_ceil(start + bytes));
  return mapping_.bytes().subspan(start, bytes);
}

void ParcelBuffer::write_at(std::uint64_t start, const ParcelParts& parts) {
  const std::uint64_t bytes = parcel_bytes(parts);
  const std::uint64_t end = round_up(start + bytes, kLeastMappedBytes);
  if (end > kStrideBytes) {
    throw SpecError(fmt::format("a batch of {} is more than {}. Make smaller ones.",
                                format_bytes(bytes), format_bytes(kStrideBytes)));
  }
  if (end > allocated_ && !allocate_range(ring_, offset_ + allocated_, end - allocated_)) {
    throw Error(
        fmt::format("can't allocate {} for a batch: {}. Make smaller ones, or fewer at once.",
                    format_bytes(bytes), std::strerror(errno)));
  }
  allocated_ = std::max(allocated_, end);
  write_parcel(parts, range(start, bytes));
}

}  // namespace stoker
