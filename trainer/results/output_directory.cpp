#include "trainer/results/output_directory.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <sstream>
#include <utility>

#include "common/error.hpp"
#include "common/os/file_io.hpp"
#include "trainer/files/atomic_file.hpp"
#include "trainer/files/folder.hpp"
#include "trainer/results/event_log.hpp"
#include "trainer/results/kept_models.hpp"

namespace stoker::trainer {
namespace {

Descriptor open_directory(const std::filesystem::path& path) {
  return Descriptor(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

// Some network file systems have no locks, which is no reason not to train.
bool try_lock(const Descriptor& directory) {
  return !directory || flock(directory.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

[[noreturn]] void refuse_directory(const std::filesystem::path& path, int code) {
  throw Error(fmt::format(R"(cannot write to the directory {}: {}. Change "output".)",
                          path.string(), std::strerror(code)));
}

// It, or else the nearest folder above it.
void require_writable(const std::filesystem::path& path) {
  std::filesystem::path nearest = path;
  while (!is_present(nearest) && nearest.has_relative_path()) nearest = nearest.parent_path();
  if (faccessat(AT_FDCWD, (nearest / ".").c_str(), W_OK, AT_EACCESS) != 0) {
    refuse_directory(path, errno);
  }
}

}  // namespace

OutputDirectory::OutputDirectory(std::filesystem::path path, EarlierRun earlier,
                                 OutputWatcher* watcher)
    : path_(std::move(path)), earlier_(earlier), watcher_(watcher) {
  require_writable(path_);
  lock_ = lock();
  check_earlier_run();
  if (watcher_ != nullptr) watcher_->on_claim(checkpoints_in(path_));
}

std::vector<std::filesystem::path> OutputDirectory::checkpoints_in(
    const std::filesystem::path& path) {
  std::vector<std::filesystem::path> found{path / kNextCheckpoint, path / kCheckpoint};
  std::erase_if(found, [](const auto& file) { return !is_present(file); });
  return found;
}

std::vector<std::filesystem::path> OutputDirectory::results_in(const std::filesystem::path& path) {
  std::vector<std::filesystem::path> found;
  for (const std::string_view name : kOwnFiles) {
    if (is_present(path / name)) found.push_back(path / name);
  }
  std::ranges::copy(KeptModels::files_in(path), std::back_inserter(found));
  std::ranges::copy(EventLog::files_in(path), std::back_inserter(found));
  return found;
}

bool OutputDirectory::is_locked(const std::filesystem::path& path) {
  return !try_lock(open_directory(path));
}

void OutputDirectory::protect(const std::filesystem::path& input) const {
  for (const std::filesystem::path& result : results_in(path_)) {
    std::error_code absent;
    if (!equivalent(input, result, absent)) continue;
    throw SpecError(fmt::format(
        R"({}: the job reads this file, and training would replace it. Change "output".)",
        input.string()));
  }
}

void OutputDirectory::require_folder(std::string_view name) const {
  require_writable(path_ / name);
}

std::vector<std::filesystem::path> OutputDirectory::claim() {
  if (!lock_ && !pretends_) {
    std::error_code error;
    create_directories(path_, error);
    lock_ = lock();
    if (!lock_) refuse_directory(path_, error ? error.value() : errno);
    // What is there now came while the data opened, and nobody asked to replace that.
    if (earlier_ == EarlierRun::kOverwrite) earlier_ = EarlierRun::kRefuse;
    check_earlier_run();
    if (watcher_ != nullptr) watcher_->on_claim(checkpoints_in(path_));
  }
  is_replacing_ = !results_in(path_).empty();
  return checkpoints_to_resume();
}

std::vector<std::filesystem::path> OutputDirectory::checkpoints_to_resume() const {
  if (earlier_ != EarlierRun::kResume) return {};
  std::vector<std::filesystem::path> checkpoints = checkpoints_in(path_);
  if (resumes_only_newer_ && checkpoints.size() > 1) checkpoints.pop_back();
  return checkpoints;
}

void OutputDirectory::note_resuming(const std::filesystem::path& checkpoint) {
  is_replacing_ = checkpoint.filename() == kNextCheckpoint;
}

void OutputDirectory::write_checkpoint(std::string_view content,
                                       const std::function<void()>& while_writing) const {
  const std::string_view name = is_replacing_ ? kNextCheckpoint : kCheckpoint;
  if (watcher_ != nullptr) watcher_->before_checkpoint(path_ / name, content);
  write(name, content, while_writing);
  if (!is_replacing_) remove(kNextCheckpoint);  // of a run that was to replace this one
  if (watcher_ != nullptr) watcher_->after_checkpoint();
}

void OutputDirectory::write(std::string_view name, std::string_view content,
                            const std::function<void()>& while_writing) const {
  if (!pretends_) write_atomically(path_ / name, content, while_writing);
}

void OutputDirectory::remove(std::string_view name) const {
  if (!pretends_) remove_file(path_ / name);
}

void OutputDirectory::results_are_whole() {
  if (!std::exchange(is_replacing_, false) || pretends_) return;
  if (std::rename((path_ / kNextCheckpoint).c_str(), (path_ / kCheckpoint).c_str()) != 0 ||
      !sync_directory(path_)) {
    throw_errno(fmt::format("cannot replace {}", (path_ / kCheckpoint).string()));
  }
}

bool OutputDirectory::is_up_to_date(std::string_view history) const {
  std::ostringstream saved;
  saved << std::ifstream(path_ / kHistory).rdbuf();
  return !is_replacing_ && saved.view() == history &&
         std::ranges::all_of(std::array{kModel, kResolvedJob, kLossCurve},
                             [&](auto name) { return is_present(path_ / name); });
}

// Empty if there is no directory.
Descriptor OutputDirectory::lock() const {
  Descriptor directory = open_directory(path_);
  if (!try_lock(directory)) {
    throw Error(
        fmt::format(R"({}: another trainer is writing here. Wait for it, or change "output".)",
                    path_.string()));
  }
  return directory;
}

void OutputDirectory::check_earlier_run() const {
  const bool resumable = !checkpoints_in(path_).empty();
  if (earlier_ == EarlierRun::kOverwrite || (earlier_ == EarlierRun::kResume && resumable)) return;
  const std::vector<std::filesystem::path> results = results_in(path_);
  if (results.empty()) return;
  throw SpecError(fmt::format(
      R"({}: already holds {}{} replace it with --overwrite, or change "output".)", path_.string(),
      results.front().lexically_relative(path_).string(),
      resumable ? ". Continue that run with --resume," : ", and no checkpoint to resume. Either"));
}

}  // namespace stoker::trainer
