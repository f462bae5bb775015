#include "runner/coordinator/dependencies.h"

#include <fmt/format.h>

#include <utility>

namespace packrun {

Dependencies::Dependencies(const std::vector<Dependency>& dependencies,
                           const std::function<std::optional<JobState>(JobIndex)>& earlier_end) {
  std::vector<std::pair<size_t, JobState>> past;
  for (const Dependency& dependency : dependencies) {
    Wait wait{dependency.name, dependency.needs_weights, dependency.ranks,
              dependency.earlier.size()};
    for (const size_t job : dependency.later) {
      if (wait.unended > 0 && !earlier_end(job)) {
        wait.later.emplace_back(job);
        ++blocked_[job];
      }
    }
    for (const size_t job : dependency.earlier) {
      if (const std::optional<JobState> state = earlier_end(job)) {
        past.emplace_back(waits_.size(), *state);
      } else {
        waits_on_[job].push_back(waits_.size());
      }
    }
    waits_.push_back(std::move(wait));
  }
  for (const auto& [wait, state] : past) {
    count_down(waits_[wait], {state});
  }
  pass_on();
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

}  // namespace packrun
