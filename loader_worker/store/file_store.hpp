#pragma once

#include "common/shm/pulse.hpp"
#include "loader_worker/store/store.hpp"

namespace stoker {

// The machine's file systems.
class FileStore : public Store {
 public:
  explicit FileStore(Pulse& pulse) : pulse_(pulse) {}

  std::optional<FileStamp> stamp(const std::string& path) override;
  std::vector<std::string> list(const std::string& pattern) override;
  std::string find(const KnownFile& file) override;
  std::unique_ptr<Fetcher> fetcher(KnownFiles files, const Plan& plan) override;
  void for_each_file(const KnownFiles& files, const VisitFile& visit) override;

 private:
  Pulse& pulse_;
};

}  // namespace stoker
