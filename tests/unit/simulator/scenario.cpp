#include "tests/unit/simulator/scenario.h"

#include <algorithm>
#include <set>
#include <stdexcept>

#include "tests/unit/schedulers/h100.h"

namespace packrun::test {
namespace {

void require(bool condition, const char* otherwise) {
  if (!condition) {
    throw std::logic_error(otherwise);
  }
}

/// Stands between the coordinator and the simulator, and keeps books of its own.
class Auditor final : public Cluster {
 public:
  Auditor(const Scenario& scenario, Simulator& simulator, Story& story)
      : scenario_(scenario), simulator_(simulator), story_(story) {}

  void deliver(int rank, const Message& order) override {
    if (const auto* start = std::get_if<StartJob>(&order); start != nullptr && !start->probe_only) {
      check_start(*start, static_cast<DeviceIndex>(rank));
    }
    simulator_.deliver(rank, order);
  }

  std::vector<Envelope> poll(std::chrono::microseconds timeout) override {
    std::vector<Envelope> news = simulator_.poll(timeout);
    for (const Envelope& envelope : news) {
      if (const auto* ended = std::get_if<JobEnded>(&envelope.message)) {
        require(running_.erase(ended->index) == 1 && ended_.insert(ended->index).second,
                "a job ended twice");
      } else if (const auto* attempt_failed = std::get_if<AttemptFailed>(&envelope.message)) {
        running_.erase(attempt_failed->index);
      } else if (const auto* stopped = std::get_if<JobStopped>(&envelope.message)) {
        running_.erase(stopped->index);
        if (stopped->has_state) {
          saved_on_[stopped->index] = scenario_.devices[envelope.rank].gpu->gpu_type;
        }
      }
    }
    return news;
  }

  double now() const override { return simulator_.now(); }
  size_t ended() const { return ended_.size(); }

 private:
  void check_start(const StartJob& start, DeviceIndex index) {
    const DeviceSpec& device = scenario_.devices[index];
    const JobNeeds& needs = scenario_.jobs[start.index];
    require(!ended_.contains(start.index) && running_.emplace(start.index, index).second,
            "a job ran twice");
    require(device.gpu ? needs.on_gpu : !needs.on_gpu || needs.may_use_cpu, "the wrong device");
    const auto saved = saved_on_.extract(start.index);
    require(start.resumes == !saved.empty(), "a saved state was lost, or made up");
    require(saved.empty() || (device.gpu && saved.mapped() == device.gpu->gpu_type),
            "a saved state went to another model");
    story_.first_starts[start.index] = std::min(story_.first_starts[start.index], now());
    story_.data_loads += loads_.emplace(index, needs.dataset).second ? 1 : 0;

    int count = 0;
    int threads = 0;
    int64_t bytes = 0;
    bool all_share = true;
    std::set<size_t> datasets;
    for (const auto& [job, where] : running_) {
      if (const JobNeeds& other = scenario_.jobs[job]; where == index) {
        ++count;
        threads += other.threads;
        all_share = all_share && other.may_share;
        bytes += scenario_.kinds[other.kind].memory_bytes +
                 (datasets.insert(other.dataset).second ? other.dataset_bytes : 0);
      }
    }
    if (device.gpu) {
      require(bytes <= device.gpu->memory_bytes, "memory is overbooked");
      require(count == 1 || all_share, "a job that does not share has a neighbour");
    } else {
      require(count == 1 || threads <= device.cores, "the cores are overbooked");
    }
  }

  const Scenario& scenario_;
  Simulator& simulator_;
  Story& story_;
  std::map<JobIndex, DeviceIndex> running_;
  std::set<JobIndex> ended_;
  std::map<JobIndex, std::string> saved_on_;
  std::set<std::pair<DeviceIndex, size_t>> loads_;
};

class DecisionLog final : public RunRecorder {
 public:
  explicit DecisionLog(std::vector<Decision>& decisions) : decisions_(&decisions) {}
  void decided(const Decision& decision) override { decisions_->push_back(decision); }

 private:
  std::vector<Decision>* decisions_;
};

}  // namespace

std::vector<Decision> Story::rows(const std::string& action) const {
  std::vector<Decision> found = decisions;
  std::erase_if(found, [&](const Decision& decision) { return decision.action != action; });
  return found;
}

JobIndex Scenario::add(size_t kind, int count, double seconds, JobNeeds needs) {
  needs.kind = kind;
  needs.work.steps = seconds / measured_step_seconds(kinds[kind].workload);
  jobs.insert(jobs.end(), count, needs);
  return jobs.size() - 1;
}

Story Scenario::run(const std::string& policy) const {
  Workload workload{policy_named(policy)};
  for (const JobNeeds& needs : jobs) {
    workload.jobs.add({.needs = needs});
  }
  for (const DeviceSpec& spec : devices) {
    workload.devices.push_back(
        {static_cast<int>(workload.devices.size()), "host", spec.gpu ? 0 : kCpu, spec});
  }
  const MeasuredSpeeds speeds(kinds, workload.devices);
  Simulator simulator(workload, speeds, {.progress_seconds = 0.25});
  Story story{.first_starts = std::vector(jobs.size(), 1e18)};
  Auditor auditor(*this, simulator, story);
  DecisionLog log(story.decisions);
  RunObserver no_display;
  JobIntake intake(workload, log);
  coordinate(workload, intake, auditor, log, no_display);
  require(auditor.ended() == jobs.size(), "a job never ended");
  story.seconds = simulator.now();
  for (JobIndex job = 0; job < jobs.size(); ++job) {
    story.outcomes.push_back(simulator.outcome_of(job));
  }
  return story;
}

double Scenario::best_fixed_seconds() const {
  double best = run("fixed:1").seconds;
  for (int lanes = 2; lanes <= 64; lanes *= 2) {
    best = std::min(best, run("fixed:" + std::to_string(lanes)).seconds);
  }
  return best;
}

std::vector<DeviceSpec> h100s(size_t count) {
  std::vector<DeviceSpec> devices(count, {h100(), 4});
  return devices;
}

}  // namespace packrun::test
