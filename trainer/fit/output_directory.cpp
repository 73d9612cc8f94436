#include "trainer/fit/output_directory.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <sstream>

#include "common/error.hpp"
#include "trainer/files/atomic_file.hpp"

namespace stoker::trainer {
namespace {

bool is_present(const std::filesystem::path& path) {
  std::error_code unknown;
  return exists(symlink_status(path, unknown));
}

}  // namespace

OutputDirectory::OutputDirectory(std::filesystem::path path, EarlierRun earlier)
    : path_(std::move(path)), earlier_(earlier) {
  check_earlier_run();
}

void OutputDirectory::protect(const std::filesystem::path& input) const {
  for (const std::string_view name : kOwnFiles) {
    std::error_code absent;
    if (!equivalent(input, path_ / name, absent)) continue;
    throw SpecError(fmt::format(
        R"({}: the job reads this file, and training would replace it. Change "output".)",
        input.string()));
  }
}

std::optional<std::filesystem::path> OutputDirectory::claim() {
  std::error_code error;
  create_directories(path_, error);
  lock_ = Descriptor(open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (error || !lock_ || faccessat(lock_.get(), ".", W_OK, AT_EACCESS) != 0) {
    throw Error(fmt::format(R"(cannot write to the directory {}: {}. Change "output".)",
                            path_.string(), error ? error.message() : std::strerror(errno)));
  }
  // Some network file systems have no locks, which is no reason not to train.
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw Error(
        fmt::format(R"({}: another trainer is writing here. Wait for it, or change "output".)",
                    path_.string()));
  }
  check_earlier_run();
  if (earlier_ == EarlierRun::kOverwrite) {
    for (const std::string_view name : kOwnFiles) remove(name);
  }
  if (after_claim) after_claim();
  if (!is_present(path_ / kCheckpoint)) return std::nullopt;
  return path_ / kCheckpoint;
}

void OutputDirectory::write(std::string_view name, std::string_view content,
                            const std::function<void()>& while_writing) const {
  write_atomically(path_ / name, content, while_writing);
}

void OutputDirectory::remove(std::string_view name) const {
  if (unlink((path_ / name).c_str()) != 0 && errno != ENOENT) {
    throw_errno(fmt::format("cannot remove {}", (path_ / name).string()));
  }
}

bool OutputDirectory::is_up_to_date(std::string_view history) const {
  std::ostringstream saved;
  saved << std::ifstream(path_ / kHistory).rdbuf();
  return saved.view() == history && std::ranges::all_of(kOwnFiles, [&](auto name) {
           return name == kTestScores || is_present(path_ / name);
         });
}

void OutputDirectory::check_earlier_run() const {
  const bool resumable = is_present(path_ / kCheckpoint);
  if (earlier_ == EarlierRun::kOverwrite || (earlier_ == EarlierRun::kResume && resumable)) return;
  for (const std::string_view name : kOwnFiles) {
    if (!is_present(path_ / name)) continue;
    throw SpecError(
        fmt::format(R"({}: already holds {}{} replace it with --overwrite, or change "output".)",
                    path_.string(), name,
                    resumable ? ". Continue that run with --resume,"
                              : ", and no checkpoint to resume. Either"));
  }
}

}  // namespace stoker::trainer
