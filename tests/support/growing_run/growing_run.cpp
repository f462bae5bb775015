// `packrun run` with a source of its own, for the fake worker:
//
//   growing-run run MANIFEST --output DIR FAULT...
//
// For each FAULT it adds a copy of the manifest's first job, with that `model.fault`. It keeps two
// of them under way, so that most are added while the run goes on.
#include <algorithm>
#include <iostream>

#include "runner/cluster/mpi_cluster.h"
#include "runner/coordinator/launch.h"
#include "runner/support/hash.h"

namespace packrun {
namespace {

class TwoAtATime final : public JobSource {
 public:
  explicit TwoAtATime(std::vector<std::string> faults) : faults_(std::move(faults)) {}

  void resume(const record::Record& /*record*/, JobSink& sink) override {
    sink_ = &sink;
    fill();
  }
  void on_ended(JobIndex /*job*/, JobState /*state*/) override { fill(); }

 private:
  void fill() {
    const auto is_under_way = [&](JobIndex job) { return !sink_->has_ended(job); };
    while (added_.size() < faults_.size() && std::ranges::count_if(added_, is_under_way) < 2) {
      Job job = sink_->job(0);
      job.name = "added" + std::to_string(added_.size());
      job.id = stable_hash(job.name);
      job.settings.set("model.fault", {faults_[added_.size()]});
      added_.push_back(sink_->add(std::move(job)));
    }
  }

  std::vector<std::string> faults_;
  JobSink* sink_ = nullptr;
  std::vector<JobIndex> added_;
};

class Log final : public RunObserver {
 public:
  explicit Log(const JobTable& jobs) : jobs_(&jobs) {}

  void on_added(JobIndex /*job*/) override { ++added_; }
  void on_ended(JobIndex job, const JobOutcome& outcome) override {
    std::cerr << '[' << ++ended_ << '/' << added_ << "] " << name_of(outcome.state) << ' '
              << (*jobs_)[job].job.name << '\n';
  }

 private:
  const JobTable* jobs_;
  int added_ = 0;
  int ended_ = 0;
};

int run(const std::vector<std::string>& arguments) {
  ValidationClient client;
  MpiWorld world;
  CheckedManifest checked = check_manifest(arguments.at(2), {}, client);
  Workload workload{.policy = policy_named("fixed:8"),
                    .devices = assign_devices(greet_ranks(world, client)),
                    .directory = {std::filesystem::absolute(arguments.at(4))}};
  RunStore store(workload.directory, {}, checked.scanner);
  TwoAtATime source({arguments.begin() + 5, arguments.end()});
  Launcher launcher(checked, store, {"growing", checked.manifest.text}, workload, {&source});
  MpiCluster cluster(world, workload.directory, client.release());
  Log log(workload.jobs);
  launcher.lead(cluster, log, std::nullopt);
  return launcher.has_failures() ? 1 : 0;
}

}  // namespace
}  // namespace packrun

int main(int count, char** arguments) {
  return packrun::run({arguments, arguments + count});
}
