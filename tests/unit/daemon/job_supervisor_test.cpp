#include "daemon/jobs/job_supervisor.hpp"

#include <gmock/gmock.h>

#include <csignal>

namespace stoker {
namespace {

using namespace std::chrono_literals;
using testing::Contains;
using testing::HasSubstr;

struct FakeTrainers : TrainerControl {
  pid_t spawn() override { return ++last_pid; }
  void signal(pid_t, int signal) override { signals.push_back(signal); }
  void set_paused(bool) override {}
  bool is_stopped(pid_t) override { return false; }
  std::string whereabouts(pid_t) override { return "in a test"; }
  void save() override {}
  void log(const std::string&, bool) override {}

  pid_t last_pid = 0;
  std::vector<int> signals;
};

class JobSupervisorTest : public testing::Test {
 protected:
  void pass(std::chrono::milliseconds time) {
    for (; time > 0ms; time -= 200ms) supervisor_.on_tick(now_ += 200ms);
  }

  void start_training() {
    while (!supervisor_.pid()) pass(200ms);
    supervisor_.on_report({.state = "training", .epoch = 1});
  }

  double seconds_until_kill() {
    const Instant start = now_;
    for (trainers_.signals.clear(); trainers_.signals.empty();) pass(200ms);
    supervisor_.on_exit(SIGKILL);
    return Seconds(now_ - start).count();
  }

  JobRecord record_;
  FakeTrainers trainers_;
  JobSupervisor supervisor_{record_, trainers_};
  Instant now_ = Clock::now();
};

TEST_F(JobSupervisorTest, TheDeadlineDoublesWithEachHangUntilTheJobFails) {
  for (const double deadline : {30, 60, 120, 240, 480, 960}) {
    start_training();
    EXPECT_NEAR(seconds_until_kill(), deadline, 0.5);
  }
  EXPECT_EQ(supervisor_.shown_state(), "failed");
  EXPECT_EQ(record_.restarts, 5);
  EXPECT_FALSE(supervisor_.needs_ticks());
}

TEST_F(JobSupervisorTest, ASlowStepThatEndedWellStretchesTheDeadline) {
  start_training();
  pass(20s);
  start_training();
  EXPECT_NEAR(seconds_until_kill(), 80, 0.5);
}

TEST_F(JobSupervisorTest, ASuspendedMachineIsNoHang) {
  start_training();
  supervisor_.on_tick(now_ += 8h);
  EXPECT_TRUE(trainers_.signals.empty());
}

TEST_F(JobSupervisorTest, CrashesThatAreHoursApartNeverAddUp) {
  for (int crash = 0; crash < 8; ++crash) {
    for (int report = 0; report < 400; ++report) {
      start_training();
      pass(10s);
    }
    supervisor_.on_exit(SIGSEGV);
  }
  EXPECT_EQ(record_.state, JobState::kRunning);
}

TEST_F(JobSupervisorTest, AJobResumedWhileItStopsGetsAnotherTrainer) {
  start_training();
  supervisor_.stop();
  supervisor_.resume();
  supervisor_.on_exit(0);
  start_training();
  EXPECT_EQ(supervisor_.pid(), 2);
  EXPECT_EQ(record_.restarts, 0);
}

TEST_F(JobSupervisorTest, ATrainerThatHangsWhileItStopsIsKilledAndNotReplaced) {
  start_training();
  supervisor_.stop();
  pass(31s);
  EXPECT_THAT(trainers_.signals, Contains(SIGKILL));
  supervisor_.on_exit(SIGKILL);
  pass(1min);
  EXPECT_EQ(supervisor_.shown_state(), "stopped");
}

TEST_F(JobSupervisorTest, ATrainerThatSurvivesItsKillFailsTheJob) {
  start_training();
  pass(2min);
  EXPECT_THAT(record_.error, HasSubstr("the kernel holds it"));
  EXPECT_EQ(trainers_.last_pid, 1);
}

TEST_F(JobSupervisorTest, ShuttingDownLeavesTheJobToTheNextDaemon) {
  start_training();
  supervisor_.shut_down();
  supervisor_.on_exit(0);
  EXPECT_EQ(record_.state, JobState::kRunning);
  EXPECT_FALSE(supervisor_.needs_ticks());
}

}  // namespace
}  // namespace stoker
