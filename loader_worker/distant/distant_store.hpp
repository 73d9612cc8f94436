#pragma once

#include <map>
#include <memory>

#include "common/shm/control.hpp"
#include "loader_worker/distant/read_window.hpp"
#include "loader_worker/store/file_store.hpp"

namespace stoker {

// Files on other machines, behind "cache_dir" if there is one. It leaves local files to its base.
class DistantStore final : public FileStore {
 public:
  DistantStore(const ControlBlock& control, Pulse& pulse);

  DataFile open(const std::string& path);
  // Opens them side by side if they are distant, and sends for their first bytes. `open` gives
  // those until the next call. One that fails is left for `open` to report.
  void open_ahead(std::span<const std::string> paths);

  std::unique_ptr<Fetcher> fetcher(KnownFiles files, const Plan& plan) override;
  bool is_distant(const KnownFile& file) override;
  void for_each_file(const KnownFiles& files, const VisitFile& visit) override;

 private:
  DataFile adopt(std::unique_ptr<RawFile> opened);
  Mount mount_holding(const KnownFile& file);
  void expect_long_waits(bool from_now_on);
  // Null unless "cache_dir" is to keep that file.
  std::shared_ptr<CacheFolder> folder_for(const KnownFile& file);
  std::shared_ptr<DistantFile> reach(const KnownFile& file, DistantFile::Open open);

  const ControlBlock& control_;
  Pulse& pulse_;
  Courier courier_;
  ReadWindow window_;
  std::map<std::uint64_t, Mount> mounts_;  // by device
  bool expects_long_waits_ = false;
  std::shared_ptr<CacheFolder> folder_;
  std::map<std::string, DataFile> opened_ahead_;
};

}  // namespace stoker
