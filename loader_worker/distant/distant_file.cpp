#include "loader_worker/distant/distant_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/resource.h>

#include <filesystem>

#include "common/arithmetic.hpp"
#include "common/plan/permutation.hpp"
#include "loader_worker/distant/io_threads.hpp"

namespace stoker {
namespace {

long sleeps_of_this_thread() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

// Devices are numbered anew at each mounting, and FUSE numbers its files as it meets them.
std::optional<std::uint64_t> lasting_identity(const KnownFile& file, Mount mount) {
  if (mount != Mount::kFuse) return file.stamp.inode;
  const Descriptor place(open(file.path.c_str(), O_PATH | O_CLOEXEC));
  std::error_code gone;
  const std::string path =
      std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", place.get()), gone);
  return gone ? std::nullopt : std::optional(hash_bytes(std::as_bytes(std::span(path))));
}

}  // namespace

DistantFile::DistantFile(KnownFile known, Mount mount, const std::shared_ptr<CacheFolder>& folder,
                         Open open)
    : known_(std::move(known)), mount_(mount), folder_(folder), open_(std::move(open)) {}

// Not before a read needs it, since a look at the path may be a round trip.
const BlockCache* DistantFile::cache() const {
  if (!folder_) return nullptr;
  std::call_once(identifying_, [&] {
    if (const auto identity = lasting_identity(known_, mount_))
      cache_.emplace(folder_, known_, *identity);
  });
  return cache_ ? &*cache_ : nullptr;
}

RawFile& DistantFile::raw(bool is_direct) {
  const std::scoped_lock lock(opening_);
  if (raw_ && (was_direct_ || !is_direct)) return *raw_;
  const IoThreads::Opening opening;
  if (!raw_) raw_ = open_(known_);
  if (is_direct) raw_->direct_descriptor();
  was_direct_ = is_direct;
  return *raw_;
}

Pages DistantFile::within_file(Pages room) const {
  return room.between(room.offset, std::min(room.end(), bytes()));
}

bool DistantFile::read_kept(Pages room) const {
  return cache() != nullptr && cache_->load(within_file(room), false).pages.bytes.empty();
}

Receipt DistantFile::read(Pages room, std::uint64_t first, std::uint64_t end, Manner manner) {
  // Sandboxes count no sleeps.
  constexpr std::chrono::milliseconds kSurelyAWait{2};
  const long sleeps = sleeps_of_this_thread();
  const Instant start = Clock::now();
  BlockCache::Lack lack{within_file(room)};
  if (!manner.avoids_cache_dir && cache() != nullptr) {
    const bool is_at_rest =
        was_at_rest(known_.stamp, std::chrono::system_clock::now().time_since_epoch());
    lack = cache_->load(lack.pages, is_at_rest);
    lack.has_room &= is_at_rest;
  }
  Receipt receipt;
  if (!lack.pages.bytes.empty()) {
    first = lack.has_room ? lack.pages.offset : std::max(first, lack.pages.offset);
    end = lack.has_room ? lack.pages.end() : std::min(end, lack.pages.end());
    RawFile& file = raw(manner.is_direct);
    const Instant asked = Clock::now();
    fetch(room, first, end, manner.is_direct);
    receipt = {end - first, Clock::now() - asked};
    file.require_unchanged();
    if (lack.has_room) cache_->keep(lack.pages);
  }
  receipt.end = Clock::now();
  receipt.has_waited = sleeps_of_this_thread() > sleeps || receipt.end - start > kSurelyAWait;
  return receipt;
}

void DistantFile::fetch(Pages room, std::uint64_t first, std::uint64_t end, bool is_direct) {
  // These two take direct reads anywhere, which spares a row the rest of two pages.
  const std::uint64_t unit = mount_ == Mount::kFuse || mount_ == Mount::kNfs ? 1 : kDirectAlignment;
  const Pages whole = room.between(round_down(first, unit), round_up(end, unit));
  if (is_direct && raw_->read_directly(whole.offset, whole.bytes)) return;
  raw_->read(first, room.between(first, end).bytes);
}

}  // namespace stoker
