#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/job_record.hpp"

namespace stoker {

// Where the daemon on `socket` keeps its jobs unless told. Empty if there is no home.
std::filesystem::path default_state_directory(const std::filesystem::path& socket);

struct StoredJob {
  JobRecord record;
  bool is_readable = true;  // otherwise it is listed as failed, and its files are left alone
};

struct LogExcerpt {
  std::string text;
  std::uint64_t end = 0;
  bool is_late = false;  // the disk is busy; ask again
};

// The submitted jobs' files: one directory a job. A thread of its own does the work, so that a slow
// or dead disk holds up no supervision. Only opening the store and adding a job wait for it, 5 s at
// most, and then throw.
class JobStore {
 public:
  explicit JobStore(std::filesystem::path directory);
  JobStore(const JobStore&) = delete;
  JobStore& operator=(const JobStore&) = delete;
  ~JobStore();

  std::filesystem::path directory_of(std::uint64_t id) const;

  // Locks the store against other daemons, and reads it. Without `create`, a store that isn't there
  // is left so, and gives nothing.
  std::optional<std::vector<StoredJob>> open(bool create);
  void add(const JobRecord& record, const std::optional<std::string>& job_text);
  LogExcerpt read_log(std::uint64_t id, std::uint64_t offset);

  // These don't wait. A failure is logged.
  void save(const JobRecord& record);
  void append_to_log(std::uint64_t id, const std::string& line);
  void remove(std::uint64_t id);

 private:
  struct Clerk;

  void post(std::function<void()> task);
  // False if the task isn't done within `patience`. Throws if the disk seems dead.
  bool await(std::function<void()> task, Seconds patience);
  [[noreturn]] void throw_no_answer() const;

  std::filesystem::path directory_;
  std::shared_ptr<Clerk> clerk_;  // its thread may outlast the store, stuck in the kernel
};

}  // namespace stoker
