#include "daemon/jobs/job_store.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>
#include <nlohmann/json.hpp>
#include <thread>

#include "common/error.hpp"
#include "common/os/file_io.hpp"
#include "common/os/socket.hpp"
#include "common/protocol/job_files.hpp"
#include "common/text.hpp"
#include "daemon/host/log.hpp"

namespace stoker {
namespace {

namespace fs = std::filesystem;

constexpr Seconds kLogPatience{0.05};
constexpr std::uint64_t kLongestExcerptBytes = 256 << 10;
constexpr std::size_t kMostQueuedTasks = 10'000;

// Machines of a cluster share a home, and must not run each other's jobs.
std::string machine_name() {
  std::string id;
  std::ifstream("/etc/machine-id") >> id;
  return id.size() == 32 ? id.substr(0, 8) : "local";
}

std::uint32_t stable_hash(std::string_view text) {
  std::uint32_t hash = 2166136261;  // FNV-1a
  for (const unsigned char byte : text) hash = (hash ^ byte) * 16777619;
  return hash;
}

void store_file(const fs::path& path, std::string_view content) {
  if (const int code = replace_file(path, content); code != 0) {
    throw Error(fmt::format("can't write {}: {}. Put that right, or give stokerd --state-dir.",
                            path.string(), std::strerror(code)));
  }
}

std::vector<StoredJob> read_stored_jobs(const fs::path& directory) {
  std::vector<StoredJob> jobs;
  for (const auto& entry : fs::directory_iterator(directory)) {
    const std::string name = entry.path().filename();
    std::uint64_t id = 0;
    std::from_chars(name.data(), name.data() + name.size(), id);
    const fs::path file = entry.path() / kJobRecordFile;
    // Without a record, its submission was cut short and never confirmed.
    if (name != std::to_string(id) || !exists(file)) continue;
    try {
      jobs.push_back({parse_job_record(id, read_json_file(file))});
    } catch (const Error& error) {
      jobs.push_back({{.id = id,
                       .request = {.path = file},
                       .state = JobState::kFailed,
                       .error = fmt::format("its record can't be read: {}", error.what())},
                      false});
    }
  }
  return jobs;
}

}  // namespace

fs::path default_state_directory(const fs::path& socket) {
  const char* state = std::getenv("XDG_STATE_HOME");
  const char* home = std::getenv("HOME");
  if (state == nullptr || *state != '/') {
    if (home == nullptr || *home != '/') return {};
    state = nullptr;
  }
  std::string name = "jobs-" + machine_name();
  if (std::ranges::count(service_socket_paths(), socket) == 0) {
    name += fmt::format("-{:08x}", stable_hash(socket.string()));
  }
  return (state != nullptr ? fs::path(state) : fs::path(home) / ".local/state") / "stoker" / name;
}

struct JobStore::Clerk {
  void work() {
    std::unique_lock lock(mutex);
    for (;;) {
      changed.wait(lock, [&] { return is_dismissed || !tasks.empty(); });
      if (tasks.empty()) return;
      const std::function<void()> task = tasks.front();
      lock.unlock();
      task();
      lock.lock();
      tasks.pop_front();
      busy_since = Clock::now();
      changed.notify_all();
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> tasks;  // the first is under way
  Instant busy_since;
  bool is_dismissed = false;
  Descriptor directory_lock;  // the thread's alone
};

JobStore::JobStore(fs::path directory)
    : directory_(std::move(directory)), clerk_(std::make_shared<Clerk>()) {
  std::thread([clerk = clerk_] { clerk->work(); }).detach();
}

JobStore::~JobStore() {
  std::unique_lock lock(clerk_->mutex);
  clerk_->is_dismissed = true;
  clerk_->changed.notify_all();
  clerk_->changed.wait_for(lock, kPatience, [&] { return clerk_->tasks.empty(); });
}

fs::path JobStore::directory_of(std::uint64_t id) const {
  return directory_ / std::to_string(id);
}

void JobStore::post(std::function<void()> task) {
  const std::scoped_lock lock(clerk_->mutex);
  if (clerk_->tasks.size() >= kMostQueuedTasks) return;
  if (clerk_->tasks.empty()) clerk_->busy_since = Clock::now();
  clerk_->tasks.emplace_back([task = std::move(task)] {
    try {
      task();
    } catch (const std::exception& error) {
      log_warning(error.what());
    }
  });
  clerk_->changed.notify_all();
}

template <typename Task>
auto JobStore::promise(Task task) {
  {
    const std::scoped_lock lock(clerk_->mutex);
    if (!clerk_->tasks.empty() && Clock::now() - clerk_->busy_since >= kPatience) throw_no_answer();
  }
  const auto promised = std::make_shared<std::packaged_task<decltype(task())()>>(std::move(task));
  auto result = promised->get_future();
  post([promised] { (*promised)(); });
  return result;
}

void JobStore::throw_no_answer() const {
  throw Error(fmt::format("{} doesn't answer. Check its disk, or give stokerd --state-dir.",
                          directory_.string()));
}

std::future<JobStore::Contents> JobStore::open(bool create) {
  return promise([create, directory = directory_, clerk = clerk_.get()]() -> Contents {
    std::error_code failure;
    if (!create && !exists(directory, failure)) return std::nullopt;
    if (create_directories(directory, failure)) chmod(directory.c_str(), 0700);
    clerk->directory_lock = {};
    Descriptor lock(::open((directory / "lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    if (!lock) {
      throw Error(fmt::format("can't keep jobs in {}: {}. Give stokerd --state-dir.",
                              directory.string(),
                              failure ? failure.message() : std::strerror(errno)));
    }
    if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      throw Error(
          fmt::format("another daemon keeps its jobs in {}. Stop it, or give this one --state-dir.",
                      directory.string()));
    }
    std::vector<StoredJob> jobs = read_stored_jobs(directory);
    clerk->directory_lock = std::move(lock);
    return jobs;
  });
}

std::future<void> JobStore::add(const JobRecord& record,
                                const std::optional<std::string>& job_text) {
  return promise([directory = directory_of(record.id), text = job_record_text(record), job_text] {
    remove_all(directory);
    create_directory(directory);
    if (job_text) store_file(directory / kJobTextFile, *job_text);
    store_file(directory / kJobRecordFile, text);
    if (!sync_directory(directory.parent_path())) throw_errno("can't write " + directory.string());
  });
}

void JobStore::save(const JobRecord& record) {
  post([file = directory_of(record.id) / kJobRecordFile, text = job_record_text(record)] {
    store_file(file, text);
  });
}

void JobStore::append_to_log(std::uint64_t id, const std::string& line) {
  post([file = directory_of(id) / kJobLogFile, text = "stokerd: " + printable(line) + '\n'] {
    std::ofstream(file, std::ios::app) << text;
  });
}

LogExcerpt JobStore::read_log(std::uint64_t id, std::uint64_t offset) {
  auto excerpt = promise([offset, path = directory_of(id) / kJobLogFile] {
    std::string text;
    std::ifstream file(path, std::ios::binary);
    file.seekg(static_cast<std::streamoff>(offset));
    text.resize(kLongestExcerptBytes);
    text.resize(file.read(text.data(), std::ssize(text)).gcount());
    // Whole lines, so that no character is cut in two.
    if (const std::size_t last = text.rfind('\n'); last != std::string::npos) text.resize(last + 1);
    return LogExcerpt{text, offset + text.size()};
  });
  const bool is_late = excerpt.wait_for(kLogPatience) != std::future_status::ready;
  return is_late ? LogExcerpt{.end = offset, .is_late = true} : excerpt.get();
}

void JobStore::remove(std::uint64_t id) {
  post([directory = directory_of(id)] {
    fs::remove(directory / kJobRecordFile);
    remove_all(directory);
  });
}

}  // namespace stoker
