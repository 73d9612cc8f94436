#include "loader_worker/distant/distant_store.hpp"

#include <sys/syscall.h>

#include <fcntl.h>

#include <deque>

#include "common/error.hpp"
#include "loader_worker/distant/distant_fetcher.hpp"
#include "loader_worker/store/file_table.hpp"
#include "loader_worker/store/method.hpp"

namespace stoker {
namespace {

// Closing is a round trip too, which the main thread is spared.
std::shared_ptr<RawFile> closed_by(std::weak_ptr<IoThreads> threads,
                                   std::unique_ptr<RawFile> file) {
  return {file.release(), [threads = std::move(threads)](RawFile* closed) {
            std::shared_ptr<RawFile> last(closed);
            if (syscall(SYS_gettid) != getpid()) return;
            if (const auto alive = threads.lock()) alive->post([last = std::move(last)] {});
          }};
}

std::future<std::unique_ptr<RawFile>> start_opening(IoThreads& threads, const std::string& path) {
  const auto open = [path] {
    const IoThreads::Opening opening;
    return std::make_unique<RawFile>(path);
  };
  return threads.start(open, IoThreads::Turn::kFirst);
}

}  // namespace

DistantStore::DistantStore(const ControlBlock& control, Pulse& pulse)
    : FileStore(pulse),
      control_(control),
      pulse_(pulse),
      courier_(pulse),
      window_(courier_, pulse) {
  // Until a file has shown otherwise.
  pulse.slot().may_wait_on_network.store(true, std::memory_order_relaxed);
}

Mount DistantStore::mount_holding(const KnownFile& file) {
  const auto [known, is_new] = mounts_.try_emplace(file.stamp.device);
  if (!is_new) return known->second;
  pulse_.set_place(file.path, 0);
  pulse_.beat();
  pulse_.slot().may_wait_on_network.store(true, std::memory_order_relaxed);
  Mount& mount = known->second = pulse_.while_reading([&] { return mount_of(file.path); });
  if (mount == Mount::kLocal && are_all_files_forced_distant()) mount = Mount::kOtherDistant;
  pulse_.beat();
  expect_long_waits(mount != Mount::kLocal);
  return mount;
}

void DistantStore::expect_long_waits(bool from_now_on) {
  expects_long_waits_ |= from_now_on;
  pulse_.slot().may_wait_on_network.store(expects_long_waits_, std::memory_order_relaxed);
}

bool DistantStore::is_distant(const KnownFile& file) {
  return mount_holding(file) != Mount::kLocal;
}

std::shared_ptr<CacheFolder> DistantStore::folder_for(const KnownFile& file) {
  if (!is_distant(file) && !control_.cache.keeps_local_files) return nullptr;
  if (folder_ || pulse_.should_bypass_page_cache()) return folder_;
  const std::string parent = control_.cache.directory.get();
  if (parent.empty()) return nullptr;
  expect_long_waits(true);  // as for another process that counts its files
  return folder_ = std::make_shared<CacheFolder>(parent, control_.cache.bytes);
}

std::shared_ptr<DistantFile> DistantStore::reach(const KnownFile& file, DistantFile::Open open) {
  const std::shared_ptr<CacheFolder> folder = folder_for(file);
  if (folder) folder->protect(BlockCache::version_of(file));
  return std::make_shared<DistantFile>(file, mount_holding(file), folder, std::move(open));
}

DataFile DistantStore::open(const std::string& path) {
  pulse_.set_place(path, 0);
  pulse_.step();
  if (const auto found = opened_ahead_.find(path); found != opened_ahead_.end())
    return found->second;
  if (mounts_.empty()) {
    if (const auto first = pulse_.while_reading([&] { return stamp(path); }))
      mount_holding({path, *first});
  }
  if (!expects_long_waits_ || forced_method())
    return adopt(pulse_.while_reading([&] { return std::make_unique<RawFile>(path); }));
  auto opening = start_opening(*courier_.threads(), path);
  return adopt(courier_.threads()->await(opening));
}

void DistantStore::open_ahead(std::span<const std::string> paths) {
  auto earlier = std::exchange(opened_ahead_, {});
  // After a hang, files are opened one by one, so that the next is laid at the right door.
  if (paths.empty() || pulse_.should_bypass_page_cache() || forced_method()) return;
  const auto first = pulse_.while_reading([&] { return stamp(paths.front()); });
  if (!first || !is_distant({paths.front(), *first})) return;
  IoThreads& threads = *courier_.threads();
  std::map<std::string, std::future<std::unique_ptr<RawFile>>> openings;
  for (const std::string& path : paths.first(std::min(paths.size(), most_open_files(8)))) {
    if (earlier.contains(path)) opened_ahead_.insert(earlier.extract(path));
    if (!opened_ahead_.contains(path) && !openings.contains(path))
      openings[path] = start_opening(threads, path);
  }
  for (auto& [path, opening] : openings) {
    pulse_.set_place(path, 0);
    pulse_.step();
    try {
      opened_ahead_.emplace(path, adopt(threads.await(opening)))
          .first->second.expect(0, kNarrowestPaneBytes);
    } catch (const DataError&) {
      continue;
    }
  }
}

DataFile DistantStore::adopt(std::unique_ptr<RawFile> opened) {
  const KnownFile known{opened->path(), opened->stamp()};
  if ((!is_distant(known) && !folder_for(known)) || forced_method())
    return {std::move(opened), pulse_};
  posix_fadvise(opened->descriptor(), 0, 0, POSIX_FADV_RANDOM);
  std::shared_ptr<RawFile> raw = closed_by(courier_.threads(), std::move(opened));
  return {raw, pulse_,
          window_.detour_to(reach(known, [kept = raw](const KnownFile&) { return kept; }))};
}

std::unique_ptr<Fetcher> DistantStore::fetcher(KnownFiles files, const Plan& plan) {
  expect_long_waits(plan.distant_bytes > 0);
  if (plan.distant_bytes == 0 || forced_method()) return FileStore::fetcher(std::move(files), plan);
  for (std::uint32_t number = 0; number < files.count; ++number) {
    const KnownFile file = files.at(number);
    if (const auto folder = folder_for(file)) folder->protect(BlockCache::version_of(file));
  }
  const auto open = [threads = std::weak_ptr(courier_.threads())](const KnownFile& file) {
    return closed_by(threads, reopen(file));
  };
  return std::make_unique<DistantFetcher>(
      std::move(files), plan, control_.employed_workers.load(std::memory_order_relaxed),
      [this, open](const KnownFile& file) { return reach(file, open); }, courier_, pulse_);
}

void DistantStore::for_each_file(const KnownFiles& files, const VisitFile& visit) {
  if (files.count == 0 || !is_distant(files.at(0))) return FileStore::for_each_file(files, visit);
  IoThreads& threads = *courier_.threads();
  const std::size_t most_at_once = std::min(courier_.depth(), most_open_files(1));
  std::deque<std::future<bool>> visits;
  // They use `visit`, so none may be left running.
  std::exception_ptr failure;
  for (std::uint32_t started = 0, done = 0;
       done < started || (!failure && started < files.count);) {
    if (!failure && started < files.count && started - done < most_at_once) {
      visits.push_back(threads.start([&visit, file = files.at(started++)] {
        visit(file);
        return true;
      }));
      continue;
    }
    pulse_.set_place(files.at(done++).path, 0);
    pulse_.step();
    try {
      threads.await(visits.front());
    } catch (...) {
      if (!failure) failure = std::current_exception();
    }
    visits.pop_front();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace stoker
