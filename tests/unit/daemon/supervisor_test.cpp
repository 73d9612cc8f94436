#include "daemon/streams/supervisor.hpp"

#include <gmock/gmock.h>

#include <csignal>

#include "common/shm/pulse.hpp"

namespace stoker {
namespace {

using namespace std::chrono_literals;
using State = ProcessUsage::State;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

struct FakeWorkers : WorkerControl {
  std::optional<pid_t> spawn(std::uint32_t) override { return ++last_pid; }
  void kill(pid_t pid) override { killed.push_back(pid); }
  bool is_fenced(pid_t, bool) override { return fences; }
  std::string whereabouts(pid_t) override { return "in a test"; }
  std::optional<ProcessUsage> usage(pid_t) override { return used; }
  void log(const std::string& message) override { lines.push_back(message); }

  pid_t last_pid = 0;
  bool fences = true;
  ProcessUsage used{.private_bytes = 4'000'000};
  std::vector<pid_t> killed;
  std::vector<std::string> lines;
};

class SupervisorTest : public testing::Test {
 protected:
  SupervisorTest() { pass(50ms); }

  void pass(std::chrono::milliseconds time) {
    for (; time > 0ms; time -= 50ms) supervisor_.on_tick(now_ += 50ms);
  }

  Claim claim() {
    add_as_sole_writer(control_.workers[0].heartbeats, 1);
    return *control_.board.claim(0);
  }

  Seconds time_until_kill() {
    const Instant start = now_;
    for (const std::size_t kills = workers_.killed.size(); workers_.killed.size() == kills;)
      pass(50ms);
    return now_ - start;
  }

  // Each worker in turn takes the work, and is silent with that share of a core.
  Seconds compute(Seconds longest, double share = 1, std::uint64_t bytes_per_tick = 0) {
    const Instant start = now_;
    const std::uint64_t fresh_bytes = workers_.used.private_bytes;
    workers_.used.state = State::kRunnable;
    while (now_ - start < longest && !control_.failure()) {
      if (!control_.board.held_by(0)) {
        claim();
        control_.workers[0].file.set("train.h5");
        workers_.used.private_bytes = fresh_bytes;
      }
      workers_.used.user_time += share * 50ms;
      workers_.used.private_bytes += bytes_per_tick;
      pass(50ms);
    }
    return now_ - start;
  }

  // A worker takes the work, and makes a step every half second.
  void make_steps(int steps) {
    Pulse pulse(control_.board, control_.workers[0]);
    pulse.begin(claim());
    for (int step = 0; step < steps && !control_.failure(); ++step) {
      pass(500ms);
      pulse.step();
    }
  }

  void expect_damage() {
    const Error failure = control_.failure().value_or(Error("none"));
    EXPECT_EQ(failure.kind(), ErrorKind::kData);
    EXPECT_THAT(failure.what(),
                AllOf(HasSubstr("train.h5: the file is damaged"), Not(HasSubstr("disk"))));
    EXPECT_EQ(workers_.killed.back(), workers_.last_pid);
  }

  Mapping mapping_{create_segment(sizeof(ControlBlock)).get()};
  ControlBlock& control_ = ControlBlock::create_in(mapping_, 1);
  FakeWorkers workers_;
  Supervisor supervisor_{control_, workers_, {}};
  Instant now_{1s};
};

TEST_F(SupervisorTest, LeavesASilentWorkerAloneWhileThereIsNoWork) {
  pass(600s);
  EXPECT_THAT(workers_.killed, IsEmpty());
  EXPECT_FALSE(control_.failure());
}

TEST_F(SupervisorTest, DoublesTheDeadlineEachTimeTheSameWorkStalls) {
  control_.board.post({.number = 12});
  for (const double deadline : {0.75, 1.5, 3.0}) {
    claim();
    EXPECT_NEAR(time_until_kill().count(), deadline, 0.11);
  }
  EXPECT_EQ(supervisor_.restarts(), 3);
  EXPECT_THAT(workers_.lines.front(), HasSubstr("while filling batch 12 (in a test)"));
}

TEST_F(SupervisorTest, IsPatientWithAServerButNotWithAStoppedWorker) {
  for (const auto& [state, deadline] : {std::pair(State::kWaiting, 5.0), {State::kStopped, 0.75}}) {
    const Ticket ticket = control_.board.post({});
    claim();
    control_.workers[0].may_wait_on_network = true;
    workers_.used.state = state;
    EXPECT_NEAR(time_until_kill().count(), deadline, 0.11);
    ASSERT_TRUE(control_.board.withdraw(ticket));
  }
}

TEST_F(SupervisorTest, HandsOnAllThatAWorkerHasBegunAndBlamesTheOldest) {
  std::vector<Ticket> tickets;
  for (const std::uint64_t number : {4, 5, 6}) {
    tickets.push_back(control_.board.post({.number = number}));
    claim();
  }
  time_until_kill();
  EXPECT_THAT(workers_.lines.front(), HasSubstr("batch 4"));
  for (const Ticket ticket : tickets) EXPECT_EQ(control_.board.state(ticket), WorkState::kPosted);
}

TEST_F(SupervisorTest, AllowsMoreForALargeStep) {
  control_.board.post({});
  claim();
  control_.workers[0].step_bytes = 100'000'000;
  EXPECT_NEAR(time_until_kill().count(), 5.75, 0.11);
}

TEST_F(SupervisorTest, LearnsThatADiskIsMerelySlow) {
  for (int batch = 0; batch < 20; ++batch) {
    const Ticket ticket = control_.board.post({});
    for (;;) {
      const Claim held = claim();
      const std::uint64_t restarts = supervisor_.restarts();
      for (int tick = 0; tick < 40 && supervisor_.restarts() == restarts; ++tick) pass(50ms);
      if (supervisor_.restarts() != restarts) continue;
      add_as_sole_writer(control_.workers[0].progress, 1);
      control_.board.finish(held);
      break;
    }
    control_.board.withdraw(ticket);
  }
  EXPECT_EQ(supervisor_.restarts(), 2);
}

TEST_F(SupervisorTest, DoesNotCountTheTimeThatTheMachineWasSuspended) {
  control_.board.post({});
  claim();
  pass(100ms);
  now_ += 1h;
  pass(100ms);
  EXPECT_THAT(workers_.killed, IsEmpty());
}

TEST_F(SupervisorTest, HandsOnAClaimOnlyOnceItsOwnerIsFenced) {
  const Ticket ticket = control_.board.post({});
  claim();
  workers_.fences = false;
  pass(5s);
  EXPECT_THAT(workers_.killed, ElementsAre(1));
  EXPECT_EQ(control_.board.state(ticket), WorkState::kClaimed);
  supervisor_.on_exit(1, SIGKILL, now_);
  EXPECT_EQ(control_.board.state(ticket), WorkState::kPosted);
  EXPECT_EQ(supervisor_.pid_of(0), 2);
  EXPECT_EQ(supervisor_.restarts(), 1);
}

TEST_F(SupervisorTest, EndsTheStreamWhenOneWorkKeepsCrashing) {
  control_.board.post({});
  for (pid_t pid = 1; pid <= 3; ++pid) {
    EXPECT_FALSE(control_.failure());
    claim();
    control_.workers[0].file.set("train.h5");
    control_.workers[0].file_offset = 4096;
    supervisor_.on_exit(pid, SIGSEGV, now_);
  }
  EXPECT_THAT(control_.failure()->what(), HasSubstr("train.h5 at byte 4,096"));
  EXPECT_EQ(workers_.last_pid, 3);
}

TEST_F(SupervisorTest, GivesUpWithoutProgress) {
  control_.board.post({});
  pass(119s);
  EXPECT_FALSE(control_.failure());
  pass(2s);
  EXPECT_EQ(control_.failure()->kind(), ErrorKind::kStalled);
  EXPECT_EQ(workers_.killed.back(), workers_.last_pid);
}

TEST_F(SupervisorTest, TakesAWorkerThatSpinsForADamagedFile) {
  control_.board.post({});
  EXPECT_LT(compute(120s), 6s);
  expect_damage();
  EXPECT_EQ(supervisor_.restarts(), 1);
}

TEST_F(SupervisorTest, TakesALoopThatEatsMemoryForADamagedFile) {
  control_.board.post({.kind = WorkKind::kSurvey});
  EXPECT_LT(compute(120s, 1, 20'000'000), 6s);
  expect_damage();
}

TEST_F(SupervisorTest, LetsAHugeChunkBeDecodedThatNobodyAnnounced) {
  control_.board.post({});
  compute(100s, 1, 1'000'000);
  EXPECT_FALSE(control_.failure());
  EXPECT_EQ(supervisor_.restarts(), 1);
}

TEST_F(SupervisorTest, LetsAWorkerComputeLongOverMuchMemory) {
  control_.board.post({.kind = WorkKind::kSurvey});
  workers_.used.private_bytes = 2'000'000'000;
  compute(100s, 1, 1'000'000);
  EXPECT_FALSE(control_.failure());
}

TEST_F(SupervisorTest, CountsOnlyTheTimeThatAWorkerHadACore) {
  control_.board.post({});
  compute(100s, 0.03);
  EXPECT_FALSE(control_.failure());
  EXPECT_EQ(supervisor_.restarts(), 1);
}

TEST_F(SupervisorTest, DoesNotCountAPauseThatWasBookedToTheWorker) {
  control_.board.post({});
  compute(3s);
  workers_.used.user_time += 1h;
  compute(500ms);
  EXPECT_FALSE(control_.failure());
}

TEST_F(SupervisorTest, ReplacesAWorkerThatIsStoppedWhileItComputes) {
  control_.board.post({});
  compute(3s);
  workers_.used.state = State::kStopped;
  EXPECT_NEAR(time_until_kill().count(), 1.5, 0.11);
  EXPECT_FALSE(control_.failure());
  EXPECT_FALSE(claim().is_page_cache_suspect);
}

TEST_F(SupervisorTest, DoesNotBlameTheDiskForAStallOnACrowdedMachine) {
  control_.board.post({});
  compute(125s, 0.01);
  EXPECT_EQ(control_.failure()->kind(), ErrorKind::kStalled);
  EXPECT_THAT(control_.failure()->what(), AllOf(HasSubstr("computing"), Not(HasSubstr("disk"))));
}

TEST_F(SupervisorTest, LetsARetryTakeItsTimeToCatchUp) {
  control_.board.post({});
  make_steps(600);
  supervisor_.on_exit(1, SIGKILL, now_);
  make_steps(600);
  EXPECT_FALSE(control_.failure());
  EXPECT_GE(control_.headway().repeated_steps, 512);
}

TEST_F(SupervisorTest, GivesUpOnWorkThatAlwaysHangsAtOnePlace) {
  control_.board.post({});
  for (int attempt = 0; attempt < 8 && !control_.failure(); ++attempt) {
    make_steps(64);
    time_until_kill();
  }
  ASSERT_TRUE(control_.failure());
  EXPECT_THAT(control_.failure()->what(), HasSubstr("Check the disk"));
}

TEST_F(SupervisorTest, SuspectsThePageCacheAfterAHangButNotAfterAKill) {
  control_.board.post({});
  claim();
  supervisor_.on_exit(1, SIGKILL, now_);
  EXPECT_FALSE(claim().is_page_cache_suspect);
  time_until_kill();
  EXPECT_TRUE(claim().is_page_cache_suspect);
  supervisor_.on_exit(3, SIGKILL, now_);
  EXPECT_TRUE(claim().is_page_cache_suspect);
}

TEST_F(SupervisorTest, SuspectsThePageCacheAfterACrash) {
  control_.board.post({});
  claim();
  supervisor_.on_exit(1, SIGBUS, now_);
  EXPECT_TRUE(claim().is_page_cache_suspect);
}

TEST_F(SupervisorTest, StopsReplacingWorkersThatTheKernelWontRelease) {
  for (std::size_t stuck = 0; stuck <= Supervisor::kMostUnreaped; ++stuck) {
    const Ticket ticket = control_.board.post({});
    claim();
    time_until_kill();
    control_.board.withdraw(ticket);
  }
  EXPECT_FALSE(supervisor_.pid_of(0));
  supervisor_.on_exit(1, SIGKILL, now_);
  EXPECT_TRUE(supervisor_.pid_of(0));
}

TEST(Supervisor, RetiresAndHiresWithoutCountingRestarts) {
  const Mapping mapping{create_segment(sizeof(ControlBlock)).get()};
  ControlBlock& control = ControlBlock::create_in(mapping, 4);
  FakeWorkers workers;
  Supervisor supervisor(control, workers, {});
  supervisor.employ(2);
  supervisor.employ(1);
  EXPECT_TRUE(control.workers[1].should_retire);
  supervisor.on_exit(2, 0, Clock::now());
  EXPECT_EQ(supervisor.pid_of(1), std::nullopt);

  supervisor.employ(3);
  EXPECT_FALSE(control.workers[1].should_retire);
  EXPECT_EQ(supervisor.pid_of(2), 4);
  EXPECT_THAT(workers.killed, IsEmpty());
  EXPECT_EQ(supervisor.restarts(), 0);
}

}  // namespace
}  // namespace stoker
