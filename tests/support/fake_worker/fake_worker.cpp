// Stands in for packrun-worker, without LibTorch, so that the real ranks and coordinator can be
// tested on GPUs that are not there. It claims $FAKE_GPUS of them. A job's model parameters say
// how long it takes, how much of a GPU it fills, and what goes wrong.
//
// $FAKE_BAD_SEED is the seed of jobs that hit a device-side assert, $FAKE_BAD_GPU the GPU where all
// do, and $FAKE_DEAD_GPU one that cannot be opened. With $FAKE_CURED no job halts. With
// $FAKE_SCORES each job has a `test_score` that follows from its id. Only one process at a time
// gets a GPU if $FAKE_EXCLUSIVE names a file to lock.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <list>
#include <sstream>

#include "runner/job/run_directory.h"
#include "runner/protocol/channel.h"
#include "runner/protocol/worker_activity.h"
#include "runner/support/environment.h"

namespace packrun {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kStepSeconds = 1e-3;
constexpr double kThrashingSpeed = 0.1;
constexpr size_t kMostBulkyJobs = 12;

bool is_set_to(const char* variable, int64_t number) {
  const char* text = std::getenv(variable);
  return text != nullptr && text == std::to_string(number);
}

/// Their UUIDs. FAKE_GPUS=visible claims those of CUDA_VISIBLE_DEVICES.
std::vector<std::string> pretended_gpus() {
  std::vector<std::string> uuids(static_cast<size_t>(number_variable("FAKE_GPUS")));
  std::ranges::generate(uuids, [next = 0]() mutable { return std::to_string(next++); });
  if (text_variable("FAKE_GPUS") == "visible") {
    std::istringstream list(text_variable("CUDA_VISIBLE_DEVICES"));
    for (std::string name; std::getline(list, name, ',');) {
      uuids.push_back(name);
    }
  }
  return uuids;
}

/// Every job ends once the file that FAKE_FINISH names is there.
bool is_told_to_finish() {
  static const std::string file = text_variable("FAKE_FINISH");
  return !file.empty() && std::filesystem::exists(file);
}

class FakeWorker {
 public:
  void serve() {
    while (!channel_.is_closed()) {
      pollfd readiness = channel_.readiness();
      wait_for({&readiness, 1}, std::chrono::milliseconds(running_.empty() ? 1000 : 2));
      for (const Message& message : channel_.exchange()) {
        std::visit([&](const auto& body) { handle(body); }, message);
      }
      const ActivityScope alive(own_activity().driver, WorkerActivity::kNoJob);
      save_if_due();
      running_.remove_if([&](const Running& job) { return end_if_due(job); });
      report_progress();
    }
  }

 private:
  struct Running {
    StartJob order;
    Clock::time_point end;
    double steps = 0;
    double first_fraction = 0;
    Clock::time_point saved_at = Clock::now();

    const std::string& fault() const { return order.job.settings.get<std::string>("model.fault"); }
  };

  void handle(const DescribeHost& /*question*/) {
    HostDescription host{.cuda_version = "13.0"};
    for (const std::string& uuid : pretended_gpus()) {
      host.gpus.push_back({static_cast<int>(host.gpus.size()),
                           uuid,
                           {"Fake GPU", int64_t{80} << 30, 132, 2048, 32, 65536, 65536}});
    }
    channel_.send(host);
  }

  void handle(const DescribePlugin& question) {
    if (!question.path.ends_with("/mlp.so")) {
      channel_.send(PluginDescription{PluginKind::dataset});
      return;
    }
    channel_.send(PluginDescription{
        .parameters = {
            {.name = "ms", .type = ValueType::integer, .default_value = {int64_t{0}}},
            {.name = "percent", .type = ValueType::integer, .default_value = {int64_t{2}}},
            {.name = "fault", .default_value = {std::string("none")}}}});
  }

  void handle(const Inspect& question) {
    const auto& fault = question.settings.get<std::string>("model.fault");
    while (fault == "slow_check" && !is_told_to_finish()) {
      ::usleep(1000);
    }
    while (fault == "busy_check" && !is_told_to_finish()) {
      static_cast<void>(Clock::now());
    }
    if (fault == "refused") {
      channel_.send(Inspection{{{true, "model", "it does not fit"}}});
      return;
    }
    channel_.send(Inspection{.weights_follow_seed = fault != "one_start",
                             .training_steps = question.settings.get<int64_t>("model.ms")});
  }

  void handle(const StartJob& order) {
    const Settings& settings = order.job.settings;
    const bool is_eager = settings.get<std::string>("model.fault") == "eager";
    if (order.wants_profile) {
      const double load = static_cast<double>(settings.get<int64_t>("model.percent")) / 100;
      const std::vector<KernelRecord> kernels{{load * kStepSeconds, 100000, 1024, 32, 0},
                                              {is_eager ? 0 : (1 - load) * kStepSeconds}};
      channel_.send(JobProfiled{order.index,
                                {!is_eager, kStepSeconds, 1 << 20, kernels},
                                order.probe_only,
                                is_eager ? "it calls item()" : ""});
    }
    if (order.probe_only) {
      channel_.send(ProbeEnded{order.index});
    } else if (is_eager && !order.own_process) {
      channel_.send(AttemptFailed{order.index, RetryCause::not_capturable, "it calls item()"});
    } else {
      double fraction = 0;
      if (order.resumes) {
        std::ifstream(directory_.checkpoint(order.job.id)) >> fraction;
      }
      running_.push_back(
          {order, Clock::now() + lasting(seconds_of(order) * (1 - fraction)), 0, fraction});
    }
  }

  void handle(const AssignWorker& assignment) {
    progress_seconds_ = assignment.progress_seconds;
    directory_ = {assignment.run_directory};
    if (is_set_to("FAKE_DEAD_GPU", assignment.gpu)) {
      channel_.send(Interrupted{"it has fallen off the bus"});
      channel_.flush();
      std::_Exit(1);
    }
    if (const std::string context = text_variable("FAKE_EXCLUSIVE");
        !context.empty() && assignment.gpu != kCpu &&
        ::flock(::open(context.c_str(), O_CREAT | O_RDWR, 0600), LOCK_EX | LOCK_NB) != 0) {
      channel_.send(Interrupted{"CUDA-capable device(s) is/are busy or unavailable"});
      channel_.flush();
      std::_Exit(1);
    }
    own_activity().has_device = true;
  }

  void handle(const StopJob& order) {
    running_.remove_if([&](const Running& job) {
      if (job.order.index != order.index || job.fault() == "deaf") {
        return false;
      }
      if (job.fault() == "unsavable") {
        channel_.send(StopRefused{order.index, "it was told to refuse"});
        return false;
      }
      if (order.keeps_state) {
        save(job);
      }
      channel_.send(JobStopped{order.index, order.keeps_state, fraction_of(job)});
      return true;
    });
  }

  void save(const Running& job) const {
    std::filesystem::create_directories(directory_.checkpoints());
    const std::filesystem::path file = directory_.checkpoint(job.order.job.id);
    const std::filesystem::path temporary = temporary_beside(file);
    std::ofstream(temporary) << fraction_of(job);
    std::filesystem::rename(temporary, file);
  }

  void save_if_due() {
    for (Running& job : running_) {
      const double interval = job.order.job.settings.get_or("checkpoint_every", 0.0);
      if (interval > 0 && Clock::now() >= job.saved_at + lasting(interval)) {
        save(job);
        job.saved_at = Clock::now();
        channel_.send(JobSaved{job.order.index, fraction_of(job)});
      }
    }
  }

  static Clock::duration lasting(double seconds) {
    return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
  }

  static double seconds_of(const StartJob& order) {
    return static_cast<double>(order.job.settings.get<int64_t>("model.ms")) / 1000;
  }

  static double fraction_of(const Running& job) {
    const double left = std::chrono::duration<double>(job.end - Clock::now()).count();
    return left > 0 ? std::max(0.0, 1 - left / seconds_of(job.order)) : 1;
  }

  template <typename Other>
  void handle(const Other& /*message*/) {}

  /// Jobs keep their speed until the GPU is full, and then all slow down alike. The reported clock
  /// advances by exactly one interval, so that speeds do not depend on the machine's load.
  void report_progress() {
    if (Clock::now() < last_report_ + std::chrono::duration<double>(progress_seconds_)) {
      return;
    }
    last_report_ = Clock::now();
    reported_seconds_ += progress_seconds_;
    double percent = 0;
    for (const Running& job : running_) {
      percent += static_cast<double>(job.order.job.settings.get<int64_t>("model.percent"));
    }
    for (Running& job : running_) {
      double step_seconds = kStepSeconds * std::max(1.0, percent / 100);
      if (running_.size() > 1 && job.fault() == "thrash") {
        step_seconds /= kThrashingSpeed;
        job.end += lasting(progress_seconds_ * (1 - kThrashingSpeed));
      }
      job.steps += progress_seconds_ / step_seconds;
      const auto whole = static_cast<int64_t>(job.steps);
      const double since_last = (job.steps - static_cast<double>(whole)) * step_seconds;
      channel_.send(JobProgress{job.order.index, fraction_of(job), whole,
                                reported_seconds_ - since_last, true});
    }
  }

  bool end_if_due(const Running& job) {
    if (Clock::now() < job.end && !is_told_to_finish()) {
      return false;
    }
    const std::string& fault = job.fault();
    if (fault == "stall") {
      own_activity().slowest_lane.job = job.order.index;
      return false;
    }
    if ((fault == "halts" || (fault == "throw_then_halt" && job.order.resumes)) &&
        std::getenv("FAKE_CURED") == nullptr) {
      return false;
    }
    die_if_asked(job);
    if (fault == "huge" || (fault == "cramped" && running_.size() > 1) ||
        (fault == "bulky" && running_.size() > kMostBulkyJobs)) {
      channel_.send(AttemptFailed{job.order.index, RetryCause::out_of_memory, "out of memory"});
    } else if (fault.starts_with("throw")) {
      channel_.send(JobEnded{job.order.index, {JobState::failed, "the model gave up"}});
    } else {
      channel_.send(
          JobEnded{job.order.index, {.state = JobState::done, .metrics = surroundings(job)}});
    }
    return true;
  }

  void die_if_asked(const Running& job) {
    const std::string& fault = job.fault();
    const bool asserts = fault == "assert" || is_set_to("FAKE_BAD_GPU", job.order.gpu) ||
                         is_set_to("FAKE_BAD_SEED", job.order.job.settings.get<int64_t>("seed"));
    if (!asserts && fault != "crash" && fault != "kill" && fault != "hang") {
      return;
    }
    channel_.flush();
    if (asserts) {
      std::cerr << "device-side assert\n";
      std::_Exit(1);
    }
    const ActivityScope visit(own_activity().driver, job.order.index);
    while (fault == "hang") {
      ::pause();
    }
    std::raise(fault == "kill" ? SIGKILL : SIGSEGV);
  }

  static Metrics surroundings(const Running& job) {
    if (std::getenv("FAKE_IDLE") != nullptr) {
      return {{"test_accuracy", 1}};  // for the benchmark of packrun's own work
    }
    if (std::getenv("FAKE_SCORES") != nullptr) {
      return {{"test_score", std::stoi(job.order.job.id.substr(0, 7), nullptr, 16)}};
    }
    const auto descriptors =
        std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
    return {{"test_process", ::getpid()},
            {"test_first_fraction", job.first_fraction},
            {"test_descriptors", descriptors - 1},
            {"test_sees_mpi", std::getenv("OMPI_COMM_WORLD_RANK") != nullptr ? 1 : 0}};
  }

  Channel channel_{FileDescriptor(kWorkerChannelDescriptor)};
  RunDirectory directory_;
  std::list<Running> running_;
  double progress_seconds_ = 1;
  double reported_seconds_ = 0;
  Clock::time_point last_report_;
};

}  // namespace
}  // namespace packrun

int main() {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const int signal : packrun::kStopSignals) {
    std::signal(signal, SIG_IGN);
  }
  try {
    packrun::FakeWorker().serve();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
