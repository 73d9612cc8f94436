#include "daemon/jobs/job_supervisor.hpp"

#include <gmock/gmock.h>
#include <sys/wait.h>

#include <csignal>

namespace stoker {
namespace {

using namespace std::chrono_literals;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

struct FakeTrainers : TrainerControl {
  pid_t spawn(Errand errand, Seconds given) override {
    deadline = given;
    errands.push_back(errand);
    return ++last_pid;
  }
  void signal(pid_t, int signal) override { signals.push_back(signal); }
  void set_paused(bool wanted) override { is_paused = wanted; }
  bool is_stopped(pid_t) override { return false; }
  std::string whereabouts(pid_t) override { return "in a test"; }
  void save() override {}
  void log(const std::string&, bool) override {}

  pid_t last_pid = 0;
  Seconds deadline{};
  std::vector<int> signals;
  std::vector<Errand> errands;
  bool is_paused = false;
};

class JobSupervisorTest : public testing::Test {
 protected:
  void pass(std::chrono::milliseconds time) {
    for (; time > 0ms; time -= 200ms) {
      std::vector<Contender> jobs{{.id = 99, .share = &others_}};
      if (const auto ours = supervisor_.contender()) jobs.push_back(*ours);
      for (const Ruling& ruling : rule_on_queue({.cores = 2, .memory_bytes = 100}, jobs))
        supervisor_.obey(ruling);
      supervisor_.on_tick(now_ += 200ms);
    }
  }

  void answer_errand() {
    while (!supervisor_.pid()) pass(200ms);
    supervisor_.on_needs(needs_);
    supervisor_.on_exit(0);
    pass(200ms);
  }

  void start_training() {
    if (!supervisor_.needs()) answer_errand();
    while (!supervisor_.pid()) pass(200ms);
    supervisor_.on_report({.state = "training", .epoch = 1});
  }

  double seconds_until_kill() {
    const Instant start = now_;
    for (trainers_.signals.clear(); trainers_.signals.empty();) pass(200ms);
    supervisor_.on_exit(SIGKILL);
    return Seconds(now_ - start).count();
  }

  JobNeeds needs_{.cores = 2, .memory_bytes = 10};
  Share others_;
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

TEST_F(JobSupervisorTest, ARanksHangDoublesTheNextTrainersDeadlineAndItsDeathDoesNot) {
  record_.request.max_restarts = 3;
  for (const auto& [is_hang, deadline] :
       {std::pair{true, 30}, {false, 60}, {true, 60}, {true, 120}}) {
    start_training();
    EXPECT_EQ(trainers_.deadline.count(), deadline);
    supervisor_.on_lost_rank("rank 1 is lost", is_hang);
    supervisor_.on_exit(W_EXITCODE(1, 0));
  }
  EXPECT_THAT(record_.error, HasSubstr("rank 1 is lost while training"));
}

TEST_F(JobSupervisorTest, ARanksHangCountsOnceThoughItsTrainerMustBeKilled) {
  start_training();
  supervisor_.on_lost_rank("rank 0 is stuck", true);
  seconds_until_kill();
  start_training();
  EXPECT_EQ(trainers_.deadline.count(), 60);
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
  EXPECT_THAT(trainers_.errands, ElementsAre(Errand::kSize, Errand::kTrain, Errand::kTrain));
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
  EXPECT_THAT(trainers_.errands, ElementsAre(Errand::kSize, Errand::kTrain));
  EXPECT_FALSE(record_.share);
}

TEST_F(JobSupervisorTest, ShuttingDownLeavesTheJobToTheNextDaemon) {
  start_training();
  supervisor_.shut_down();
  supervisor_.on_exit(0);
  EXPECT_EQ(record_.state, JobState::kRunning);
  EXPECT_FALSE(supervisor_.needs_ticks());
}

TEST_F(JobSupervisorTest, OnlyANewJobThatMustWaitIsTried) {
  others_.cores = 1;
  supervisor_.vet();
  answer_errand();
  EXPECT_EQ(supervisor_.shown_state(), "starting");
  answer_errand();
  pass(1h);
  EXPECT_EQ(supervisor_.shown_state(), "queued");
  others_ = {};
  start_training();
  EXPECT_THAT(trainers_.errands, ElementsAre(Errand::kSize, Errand::kTry, Errand::kTrain));
}

// As after a restart of the daemon, the job is not new.
TEST_F(JobSupervisorTest, AModelIsCountedBeforeItsJobJoinsAnother) {
  others_.memory_bytes = 50;
  answer_errand();
  EXPECT_FALSE(record_.share);
  needs_.memory_bytes = 60;
  answer_errand();
  EXPECT_EQ(supervisor_.shown_state(), "queued");
  others_.memory_bytes = 40;
  start_training();
  EXPECT_EQ(record_.share->memory_bytes, 60);
  EXPECT_THAT(trainers_.errands, ElementsAre(Errand::kSize, Errand::kTry, Errand::kTrain));
}

TEST_F(JobSupervisorTest, AJobThatStartsUntriedHoldsAllTheMemoryUntilItHasOpened) {
  start_training();
  EXPECT_GE(record_.share->memory_bytes, 100);
  supervisor_.on_needs({.memory_bytes = 60});
  EXPECT_EQ(record_.share->memory_bytes, 60);
}

TEST_F(JobSupervisorTest, ACrashKeepsTheShareAndAStopFreesItOnceTheTrainerHasGone) {
  start_training();
  supervisor_.on_exit(SIGSEGV);
  EXPECT_TRUE(record_.share);
  start_training();
  supervisor_.stop();
  EXPECT_TRUE(record_.share);
  supervisor_.on_exit(0);
  EXPECT_FALSE(supervisor_.contender());
}

TEST_F(JobSupervisorTest, APausedTrainerHoldsStillUntilItHasItsCoresBack) {
  start_training();
  supervisor_.pause();
  others_.cores = 1;
  supervisor_.resume();
  pass(1s);
  EXPECT_EQ(supervisor_.shown_state(), "queued");
  EXPECT_TRUE(trainers_.is_paused);
  others_ = {};
  pass(200ms);
  EXPECT_FALSE(trainers_.is_paused);
}

TEST_F(JobSupervisorTest, AStoredShareIsKeptOnlyWhileTheJobSeesItsGpu) {
  needs_ = {.gpus = {{"a", "0"}, {"b", "1"}}};
  for (const auto& [stored, held] : {std::pair{"b", "b"}, {"gone", "a"}}) {
    supervisor_.resume();
    record_.share = Share{.gpus = {stored}};
    start_training();
    EXPECT_THAT(record_.share->gpus, ElementsAre(held));
    supervisor_.stop();
    supervisor_.on_exit(0);
  }
}

TEST_F(JobSupervisorTest, AJobThatSeesTooFewGpusFails) {
  needs_ = {.gpus = {{"a", "0"}}};
  record_.request.ranks = 2;
  answer_errand();
  EXPECT_THAT(record_.error, HasSubstr("needs 2 GPUs, and sees 1"));
  EXPECT_FALSE(supervisor_.needs_ticks());
}

}  // namespace
}  // namespace stoker
