#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/jobs/job_record.hpp"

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
// or dead disk holds up no supervision.
class JobStore {
 public:
  static constexpr Seconds kPatience{5};  // after which the disk counts as dead
  using Contents = std::optional<std::vector<StoredJob>>;

  explicit JobStore(std::filesystem::path directory);
  JobStore(const JobStore&) = delete;
  JobStore& operator=(const JobStore&) = delete;
  ~JobStore();

  std::filesystem::path directory_of(std::uint64_t id) const;

  // Locks the store against other daemons, and reads it. Without `create`, a store that isn't there
  // is left so, and gives nothing.
  std::future<Contents> open(bool create);
  std::future<void> add(const JobRecord& record, const std::optional<std::string>& job_text);
  // Waits a moment at most.
  LogExcerpt read_log(std::uint64_t id, std::uint64_t offset);

  // These don't wait. A failure is logged.
  void save(const JobRecord& record);
  void append_to_log(std::uint64_t id, const std::string& line);
  void remove(std::uint64_t id);

  [[noreturn]] void throw_no_answer() const;

 private:
  struct Clerk;

  void post(std::function<void()> task);
  // Throws if the disk seems dead.
  template <typename Task>
  auto promise(Task task);

  std::filesystem::path directory_;
  std::shared_ptr<Clerk> clerk_;  // its thread may outlast the store, stuck in the kernel
};

}  // namespace stoker
