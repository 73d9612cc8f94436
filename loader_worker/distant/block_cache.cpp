#include "loader_worker/distant/block_cache.hpp"

#include <libdeflate.h>

#include <algorithm>
#include <vector>

#include "common/arithmetic.hpp"
#include "common/os/file_io.hpp"
#include "common/plan/permutation.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kMirrorFormat = 1;
constexpr std::uint64_t kSealedBytes = 4 * kKiB;
constexpr std::uint64_t kMirroredBytes = 4 * kMiB;
constexpr std::uint64_t kSealTableBytes = kMirroredBytes / kSealedBytes * sizeof(std::uint64_t);

}  // namespace

struct BlockCache::Mirror {
  Descriptor file;
  std::uint64_t seals_at = 0;  // of the pages in question
  std::uint64_t bytes_at = 0;
};

BlockCache::BlockCache(std::shared_ptr<CacheFolder> folder, const KnownFile& file,
                       std::uint64_t identity)
    : folder_(std::move(folder)),
      version_(version_of(file)),
      identity_(identity),
      file_bytes_(file.stamp.bytes) {}

std::uint64_t BlockCache::version_of(const KnownFile& file) {
  return derive_key({kMirrorFormat, hash_bytes(std::as_bytes(std::span(file.path))),
                     file.stamp.bytes, static_cast<std::uint64_t>(file.stamp.modified_ns),
                     static_cast<std::uint64_t>(file.stamp.changed_ns)});
}

std::uint64_t BlockCache::seal_of(Pages pages, std::uint64_t offset) const {
  const auto page = pages.between(offset, std::min(offset + kSealedBytes, pages.end())).bytes;
  return derive_key({version_, identity_, offset, libdeflate_crc32(0, page.data(), page.size())}) |
         1;
}

void BlockCache::for_each_mirror(Pages pages, bool makes_room, const auto& visit) const {
  for (std::uint64_t from = pages.offset; from < pages.end();) {
    const std::uint64_t start = round_down(from, kMirroredBytes);
    const std::uint64_t end = std::min(start + kMirroredBytes, file_bytes_);
    const Mirror mirror{
        folder_->open({version_, start / kMirroredBytes},
                      kSealTableBytes + round_up(end - start, kSealedBytes), makes_room),
        (from - start) / kSealedBytes * sizeof(std::uint64_t), kSealTableBytes + from - start};
    visit(mirror, pages.between(from, std::min(end, pages.end())));
    from = end;
  }
}

BlockCache::Lack BlockCache::load(Pages pages, bool makes_room) const {
  std::uint64_t first = pages.end();
  std::uint64_t end = pages.offset;
  bool has_room = false;
  for_each_mirror(pages, makes_room, [&](const Mirror& mirror, Pages share) {
    std::vector<std::uint64_t> seals(divide_up(share.bytes.size(), kSealedBytes));
    const int file = mirror.file.get();
    const bool has_any =
        mirror.file &&
        read_at(file, mirror.seals_at, std::as_writable_bytes(std::span(seals))) == 0 &&
        std::ranges::max(seals) != 0 && read_at(file, mirror.bytes_at, share.bytes) == 0;
    for (std::size_t page = 0; page < seals.size(); ++page) {
      const std::uint64_t offset = share.offset + page * kSealedBytes;
      if (has_any && seals[page] != 0 && seals[page] == seal_of(share, offset)) continue;
      first = std::min(first, offset);
      end = std::min(offset + kSealedBytes, share.end());
      has_room |= static_cast<bool>(mirror.file);
    }
  });
  return {first < end ? pages.between(first, end) : Pages{}, has_room};
}

void BlockCache::keep(Pages pages) const {
  for_each_mirror(pages, false, [&](const Mirror& mirror, Pages share) {
    if (!mirror.file || write_at(mirror.file.get(), mirror.bytes_at, share.bytes) != 0) return;
    std::vector<std::uint64_t> seals;
    for (std::uint64_t offset = share.offset; offset < share.end(); offset += kSealedBytes)
      seals.push_back(seal_of(share, offset));
    std::ignore = write_at(mirror.file.get(), mirror.seals_at, std::as_bytes(std::span(seals)));
  });
}

}  // namespace stoker
