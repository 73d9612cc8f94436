#include "trainer/fit/service_link.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <csignal>
#include <memory>
#include <nlohmann/json.hpp>
#include <thread>

#include "common/os/process.hpp"
#include "common/os/socket.hpp"
#include "common/protocol/job_files.hpp"
#include "common/protocol/rpc.hpp"
#include "trainer/fit/stop_signals.hpp"

namespace stoker::trainer {
namespace {

using namespace std::chrono_literals;

// What a trainer whose daemon has died gets for its last checkpoint.
constexpr Seconds kPredecessorGrace = 80s;
constexpr int kLastWordMilliseconds = 60'000;

}  // namespace

ServiceLink::ServiceLink(std::filesystem::path directory)
    : directory_(std::move(directory)), lifeline_(kFirstPassedDescriptor) {
  if (fcntl(lifeline_.get(), F_SETFD, FD_CLOEXEC) != 0) {
    throw SpecError("--service is for stokerd's own use. Use \"stoker submit\".");
  }
  prctl(PR_SET_PDEATHSIG, SIGTERM);
}

void ServiceLink::take_over() {
  const auto open_own = [&](const char* name, int flags) {
    Descriptor file(open((directory_ / name).c_str(), flags | O_CREAT | O_CLOEXEC, 0600));
    if (!file) throw_errno("can't open " + (directory_ / name).string());
    return file;
  };
  const Descriptor log = open_own(kJobLogFile, O_WRONLY | O_APPEND);
  dup2(log.get(), STDOUT_FILENO);
  dup2(log.get(), STDERR_FILENO);

  lock_ = open_own(kJobLockFile, O_RDWR);
  for (const Instant start = Clock::now();; std::this_thread::sleep_for(20ms)) {
    struct flock lock{.l_type = F_WRLCK};
    if (fcntl(lock_.get(), F_SETLK, &lock) == 0 || (errno != EAGAIN && errno != EACCES)) return;
    report({.state = "starting"});
    throw_if_asked_to_stop();
    if (fcntl(lock_.get(), F_GETLK, &lock) != 0 || lock.l_type == F_UNLCK || lock.l_pid <= 0)
      continue;
    const Seconds waited = Clock::now() - start;
    if (waited > 2 * kPredecessorGrace) {
      throw Error("process " + std::to_string(lock.l_pid) +
                  ", an earlier trainer of this job, doesn't end. Check the disk and the GPU.");
    }
    kill(lock.l_pid, waited > kPredecessorGrace ? SIGKILL : SIGCONT);
  }
}

void ServiceLink::report(const JobProgress& progress) {
  if (!unsent_.empty() && !flush()) return;
  unsent_ = dump_json(job_progress_json(progress)) + '\n';
  flush();
}

bool ServiceLink::report_finish(JobProgress progress) {
  progress.state = kFinishedPhase;
  return deliver(job_progress_json(progress));
}

bool ServiceLink::report_error(const std::string& message, ErrorKind kind) {
  return deliver({{"error", message}, {"code", rpc_code_of(kind)}});
}

bool ServiceLink::report_needs(const JobNeeds& needs) {
  return deliver({{"needs", job_needs_json(needs)}});
}

// The socket takes so short a line whole or not at all, so none falls into another thread's.
LossListener ServiceLink::loss_listener() const {
  const auto lifeline = std::make_shared<Descriptor>(fcntl(lifeline_.get(), F_DUPFD_CLOEXEC, 0));
  if (!*lifeline) throw_errno("can't copy the link to the service");
  return [lifeline](const std::string& cause, bool is_hang) {
    send_some(lifeline->get(), dump_json({{"lost", cause}, {"hang", is_hang}}) + '\n');
  };
}

bool ServiceLink::deliver(const Json& message) {
  unsent_ += dump_json(message) + '\n';
  while (!flush()) {
    pollfd watched{lifeline_.get(), POLLOUT, 0};
    if (poll(&watched, 1, kLastWordMilliseconds) == 0 || (watched.revents & POLLHUP) != 0)
      return false;
  }
  return true;
}

bool ServiceLink::flush() {
  const auto sent = send_some(lifeline_.get(), unsent_);
  if (!sent) std::raise(SIGTERM);  // the daemon may have died before we asked to be told
  unsent_.erase(0, sent.value_or(0));
  return unsent_.empty();
}

bool ServiceLink::is_told_to_pause() {
  for (char order = 0; recv(lifeline_.get(), &order, 1, MSG_DONTWAIT) == 1;) {
    is_paused_ = order == kPauseOrder;
  }
  return is_paused_ && !is_asked_to_stop();
}

void ServiceLink::hold_still(JobProgress progress) {
  progress.state = kPausedPhase;
  while (is_told_to_pause()) {
    report(progress);
    pollfd watched{lifeline_.get(), POLLIN, 0};
    poll(&watched, 1, 200);
  }
}

}  // namespace stoker::trainer
