#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <barrier>
#include <cstdlib>

#include "runner/record/live_progress.h"
#include "runner/record/run_lock.h"
#include "runner/support/errors.h"
#include "tests/unit/record/scratch_run.h"

namespace packrun::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using doctest::Contains;
using record::RunLock;

/// A test that waited for either of these would hit its time limit.
constexpr record::LockTimes kPatient{.beat = 10ms, .silence = 1h, .least_watch = 1h};
constexpr record::LockTimes kHasty{.beat = 10ms, .silence = 50ms, .least_watch = 10ms};

struct LockedFolder : ScratchRun {
  LockedFolder() { fs::create_directory(directory.root); }

  fs::path lock_file() const {
    for (const fs::path& file : fs::directory_iterator(directory.root)) {
      if (file.filename().native().starts_with("lock.")) {
        return file;
      }
    }
    return {};
  }

  /// Version 1 of the file, from a run on another host.
  fs::path leave_foreign_lock(const std::string& name = "run/lock.0123456789abcdef") const {
    return scratch.write(name,
                         "packrun-facts 1\nhost node3\ninode 12\nmachine node3 b00t pid:[1]\n"
                         "pid 4021\nprocess_start 99\nslurm_cluster c\nslurm_job 77\n"
                         "slurm_restarts \n");
  }
};

class SlurmJob {
 public:
  SlurmJob(const char* id, const char* restarts) {
    ::setenv("SLURM_CLUSTER_NAME", "c", 1);
    ::setenv("SLURM_JOB_ID", id, 1);
    ::setenv("SLURM_RESTART_COUNT", restarts, 1);
  }
  SlurmJob(const SlurmJob&) = delete;
  SlurmJob& operator=(const SlurmJob&) = delete;
  ~SlurmJob() {
    for (const char* name : {"SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_RESTART_COUNT"}) {
      ::unsetenv(name);
    }
  }
};

}  // namespace

TEST_CASE_FIXTURE(LockedFolder, "a directory has one writer at a time") {
  {
    const RunStore first(directory);
    CHECK_THROWS_WITH_AS(RunStore{directory}, Contains("another packrun is running"), SetupError);
    CHECK(record::find_lock_holder(directory.root).value().pid == std::to_string(::getpid()));
  }
  CHECK(lock_file().empty());
  CHECK_NOTHROW(RunStore{directory});
}

TEST_CASE_FIXTURE(LockedFolder, "of several that come at once, exactly one gets the lock") {
  constexpr int kRivals = 4;
  for (int round = 0; round < 5; ++round) {
    std::atomic<int> winners = 0;
    std::barrier meeting(kRivals);
    std::vector<std::jthread> rivals;
    rivals.reserve(kRivals);
    for (int rival = 0; rival < kRivals; ++rival) {
      rivals.emplace_back([&] {
        meeting.arrive_and_wait();
        try {
          const RunLock lock(directory.root);
          ++winners;
          meeting.arrive_and_wait();
        } catch (const SetupError&) {
          meeting.arrive_and_wait();
        }
      });
    }
    rivals.clear();
    CHECK(winners == 1);
  }
}

TEST_CASE_FIXTURE(LockedFolder, "the lock of a process that died on this host is taken at once") {
  const pid_t child = ::fork();
  if (child == 0) {
    const RunLock lock(directory.root);
    ::_exit(0);
  }
  siginfo_t ending{};
  ::waitid(P_PID, child, &ending, WEXITED | WNOWAIT);  // it stays a zombie
  CHECK_FALSE(record::find_lock_holder(directory.root).value().is_alive);
  const fs::path left = lock_file();
  CHECK_FALSE(RunLock(directory.root, {}, kPatient).was_taken_on_presumption());
  CHECK_FALSE(fs::exists(left));
  ::waitpid(child, nullptr, 0);
}

TEST_CASE_FIXTURE(LockedFolder, "a run on another host is alive while its heart beats") {
  const RunLock other(directory.root, {}, kPatient);
  const fs::path file = leave_foreign_lock(lock_file().lexically_relative(scratch.path()));
  CHECK(record::find_lock_holder(directory.root).value().is_alive);
  CHECK_THROWS_WITH(RunLock(directory.root, {}, kPatient),
                    Contains("(process 4021 on node3, Slurm job 77)"));
  // Nor does a clock that is far behind make it look dead.
  fs::last_write_time(file, fs::file_time_type::clock::now() - 24h);
  CHECK_THROWS_AS(RunLock(directory.root, {}, kPatient), SetupError);
  CHECK_NOTHROW(other.check());
}

TEST_CASE_FIXTURE(LockedFolder, "a silent lock is taken after a wait") {
  const fs::path file = leave_foreign_lock();
  SUBCASE("an old one") {
    fs::last_write_time(file, fs::file_time_type::clock::now() - 1min);
    CHECK_FALSE(record::find_lock_holder(directory.root).value().is_alive);
  }
  SUBCASE("one from a clock that is far ahead") {
    fs::last_write_time(file, fs::file_time_type::clock::now() + 24h);
  }
  SUBCASE("one that cannot be understood") {
    fs::resize_file(file, 3);
  }
  SUBCASE("one that was copied with the directory of a live run") {
    const RunLock original(scratch.path());
    for (const fs::path& each : fs::directory_iterator(scratch.path())) {
      if (fs::is_regular_file(each)) {
        fs::copy_file(each, file, fs::copy_options::overwrite_existing);
      }
    }
  }
  int notices = 0;
  const RunLock lock(
      directory.root, [&](const std::string& /*message*/) { ++notices; }, kHasty);
  CHECK(notices == 1);
  CHECK(lock.was_taken_on_presumption());
  CHECK_FALSE(fs::exists(file));
}

TEST_CASE_FIXTURE(LockedFolder, "only a requeued Slurm job takes its own lock without a wait") {
  const auto waits = [&](const char* job, const char* restarts) {
    leave_foreign_lock();
    const SlurmJob variables(job, restarts);
    bool has_waited = false;
    const RunLock lock(
        directory.root, [&](const std::string& /*message*/) { has_waited = true; }, kHasty);
    return has_waited;
  };
  CHECK_FALSE(waits("77", "1"));
  CHECK(waits("77", "0"));
  CHECK(waits("78", "1"));
}

TEST_CASE_FIXTURE(LockedFolder, "a run that has lost its lock writes nothing more") {
  const std::vector<Job> jobs{make_job("a")};
  std::optional<RunStore> stalled(directory);
  stalled->begin(launch, jobs);
  const FileDescriptor its_journal = open_file(directory.journal(), O_WRONLY | O_APPEND);
  leave_foreign_lock(lock_file().lexically_relative(scratch.path()));
  const SlurmJob requeued("77", "1");
  run(jobs, done(2));
  const std::string journal = read_file(directory.journal());

  run_job(*stalled, "a", done(1));
  CHECK_THROWS_WITH(stalled->sync(), Contains("has lost its lock"));
  CHECK_THROWS(stalled->write_results());
  CHECK_THROWS(stalled->publish({}));
  stalled.reset();
  write_all(its_journal, "as if it had stalled between its check and its write\n", "journal");
  CHECK(read_file(directory.journal()) == journal);
  CHECK(texts_of(record::load_job_tables(directory.results()).jobs, "test_loss") == Texts{"2"});
}

TEST_CASE_FIXTURE(LockedFolder, "version 1 of the progress file is written and read") {
  const std::string sample = "packrun-facts 1\njob.a 0.2500 0.125 val_my loss\nseconds_left 90.0\n";
  record::write_live_progress(directory, {90, {{"a", {0.25, "val_my loss", 0.125}}}});
  CHECK(read_file(directory.root / ".packrun-progress") == sample);
  const record::LiveProgress progress = record::read_live_progress(directory);
  CHECK(progress.seconds_left == 90);
  CHECK(progress.jobs.at("a").fraction == 0.25);
  CHECK(progress.jobs.at("a").metric == "val_my loss");
  CHECK(progress.jobs.at("a").value == 0.125);
}

}  // namespace packrun::test
