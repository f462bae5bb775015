#include "runner/coordinator/dependencies.h"

#include <fmt/format.h>

#include <numeric>
#include <utility>

#include "runner/job/setting_views.h"

namespace packrun {

Dependencies::Dependencies(const std::vector<Dependency>& dependencies,
                           const std::vector<size_t>& to_run,
                           const std::function<JobState(size_t)>& state_of) {
  std::unordered_map<size_t, JobIndex> index_of;
  for (JobIndex job = 0; !dependencies.empty() && job < to_run.size(); ++job) {
    index_of[to_run[job]] = job;
  }
  std::vector<std::pair<size_t, JobState>> past;
  for (const Dependency& dependency : dependencies) {
    Wait wait{dependency.name, dependency.needs_weights, dependency.ranks,
              dependency.earlier.size()};
    for (const size_t place : dependency.later) {
      if (const auto found = index_of.find(place); found != index_of.end() && wait.unended > 0) {
        wait.later.push_back(found->second);
        ++blocked_[found->second];
      }
    }
    for (const size_t place : dependency.earlier) {
      if (const auto found = index_of.find(place); found != index_of.end()) {
        waits_on_[found->second].push_back(waits_.size());
      } else {
        past.emplace_back(waits_.size(), state_of(place));
      }
    }
    waits_.push_back(std::move(wait));
  }
  for (const auto& [wait, state] : past) {
    count_down(waits_[wait], {state});
  }
  pass_on();
}

Dependencies Dependencies::of_all(const std::vector<Dependency>& dependencies, size_t jobs) {
  std::vector<size_t> all(jobs);
  std::iota(all.begin(), all.end(), 0);
  return {dependencies, all, nullptr};
}

void Dependencies::on_ended(JobIndex job, JobState state) {
  ended_.emplace_back(job, Fate{state});
  pass_on();
}

void Dependencies::on_skipped(JobIndex job, bool follows_failure) {
  ended_.emplace_back(
      job, Fate{follows_failure ? JobState::failed : JobState::skipped, /*was_skipped=*/true});
  pass_on();
}

std::vector<Dependencies::Release> Dependencies::take_releases() {
  for (const Release& release : releases_) {
    blocked_.erase(release.job);
  }
  return std::exchange(releases_, {});
}

void Dependencies::pass_on() {
  while (!ended_.empty()) {
    for (const auto& [job, fate] : std::exchange(ended_, {})) {
      if (const auto waits = waits_on_.extract(job)) {
        for (const size_t wait : waits.mapped()) {
          count_down(waits_[wait], fate);
        }
      }
    }
  }
}

void Dependencies::count_down(Wait& wait, Fate fate) {
  const bool skips = wait.needs_weights ? !has_succeeded(fate.state)
                                        : !wait.ranks && fate.state == JobState::failed;
  if (--wait.unended > 0 && !skips) {
    return;
  }
  for (const JobIndex job : std::exchange(wait.later, {})) {
    const auto blocked = blocked_.find(job);
    if (blocked == blocked_.end() || blocked->second == 0) {
      continue;  // another wait has skipped it
    }
    if (skips) {
      blocked->second = 0;
      const char* what = fate.was_skipped ? "was skipped" : name_of(fate.state);
      releases_.push_back(
          {job, wait.needs_weights
                    ? fmt::format("its parent, a job of `{}`, {}", wait.name, what)
                    : fmt::format("it is to run after `{}`, of which a job {}", wait.name, what)});
      ended_.emplace_back(job, Fate{fate.state, /*was_skipped=*/true});
    } else if (--blocked->second == 0) {
      releases_.push_back({job});
    }
  }
}

Job with_parents_weights(Job job, const RunDirectory& directory) {
  if (const std::string parent = parent_id(job.settings); !parent.empty()) {
    const std::string file = directory.weights(parent);
    job.settings.set("weights", {Path{file, file}});
  }
  return job;
}

}  // namespace packrun
