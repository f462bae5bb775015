// Why a run's jobs went where they did, from its journal.
#pragma once

#include <limits>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "runner/record/record.h"
#include "runner/support/text/json.h"

namespace packrun::views {

/// As decisions name it.
inline std::string device_name(const Placement& placement) {
  return placement.host + "/" + placement.device;
}

inline std::string policy_of(const record::Launched& launch) {
  const auto policy = launch.provenance.find("policy");
  return policy != launch.provenance.end() ? policy->second : "pack";
}

struct JobExplanation {
  const record::JobRecord* job = nullptr;
  std::string why;  ///< a few sentences
  /// Its own, and those on other jobs that account for it, in order of time.
  std::vector<const record::Decided*> decisions;
};

/// The record must have a launch. What is returned points into it, so it must outlive that.
class Explainer {
 public:
  explicit Explainer(const record::Record& record);

  /// The job with that id, else the jobs with that name, else the one whose id starts so. Throws
  /// SetupError if there is none, or if several ids do.
  std::vector<const record::JobRecord*> select(const std::string& wanted) const;

  JobExplanation explain(const record::JobRecord& job) const;

 private:
  using Decisions = std::vector<const record::Decided*>;

  void explain_wait(JobExplanation& explanation) const;
  void explain_start(JobExplanation& explanation, const record::Decided& start) const;
  void explain_solitude(JobExplanation& explanation, const record::Decided& start,
                        double end_time) const;

  const record::Record* record_;
  std::unordered_map<std::string, Decisions> by_job_;
  std::map<std::string, Decisions> waits_by_device_;
  std::map<std::string, Decisions> measurements_by_device_;
  std::map<std::string, const record::Decided*> last_wait_by_likeness_;  ///< in the latest launch
  std::set<std::string> shared_now_;                                     ///< devices
  std::string running_now_;
  size_t pending_ = 0;
};

/// Some jobs of a run: those of an entry, or those of a device.
struct Tally {
  std::string name;
  std::map<JobState, size_t> jobs;
  size_t packed = 0;  ///< ended, and had a neighbour at some time
  int most_at_once = 0;
  /// From the latest decision that has a measurement, else the latest that packed a job; else NaN.
  double predicted_gain = std::numeric_limits<double>::quiet_NaN();
  double measured_gain = std::numeric_limits<double>::quiet_NaN();
  std::string last_wait;  ///< the reason of the latest launch's last `wait`
};

struct RunSummary {
  std::string name;
  std::string policy;
  std::vector<Tally> entries;  ///< in the manifest's order
  std::vector<Tally> devices;
};

RunSummary summarize(const record::Record& record);

std::string summary_text(const RunSummary& summary);

/// Times count from the run's first launch.
std::string explanation_text(const JobExplanation& explanation, const record::Record& record);

// docs/reference/formats.md lists the keys of these.
Json summary_json(const RunSummary& summary);
Json explanation_json(const JobExplanation& explanation);

}  // namespace packrun::views
