#include "runner/coordinator/job_split.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>

#include "runner/job/job_keys.h"
#include "runner/job/setting_views.h"

namespace packrun {
namespace {

/// Disjoint sets, each named by its lowest member.
class JobSets {
 public:
  explicit JobSets(size_t jobs) : leaders_(jobs) { std::iota(leaders_.begin(), leaders_.end(), 0); }

  size_t leader_of(size_t job) {
    while (leaders_[job] != job) {
      job = leaders_[job] = leaders_[leaders_[job]];
    }
    return job;
  }

  void join(size_t one, size_t other) {
    const size_t first = leader_of(one);
    const size_t second = leader_of(other);
    leaders_[std::max(first, second)] = std::min(first, second);
  }

  void join_all(size_t one, const auto& others) {
    for (const size_t other : others) {
      join(one, other);
    }
  }

 private:
  std::vector<size_t> leaders_;
};

/// Unless they differ in a setting that is part of an id, two searches may draw the same job.
bool may_draw_alike(const Settings::Entries& one, const Settings& other) {
  return std::ranges::none_of(one, [&](const auto& setting) {
    const auto& [name, value] = setting;
    const Value* theirs = other.find(name);
    const JobKey* key = find_job_key(name);
    const bool is_in_id = key != nullptr
                              ? key->in_id
                              : name == "parent" || name.starts_with("model.") ||
                                    name.starts_with("dataset.") || name.starts_with("params.");
    return theirs != nullptr && is_in_id && canonical_json(*theirs) != canonical_json(value);
  });
}

void join_searches(const Selections& selections, JobSets& sets) {
  std::vector<size_t> firsts;
  for (const Search& search : selections.searches) {
    if (search.samples.empty() || search.samples.front().empty()) {
      continue;
    }
    const size_t first = search.samples.front().front();
    for (const std::vector<size_t>& sample : search.samples) {
      sets.join_all(first, sample);
    }
    const Settings::Entries fixed = selections.deferred.at(first).placeholder.settings.flatten();
    for (const size_t other : firsts) {
      if (may_draw_alike(fixed, selections.deferred.at(other).placeholder.settings)) {
        sets.join(first, other);
      }
    }
    firsts.push_back(first);
  }
}

/// Jobs that go into one share.
struct Bundle {
  size_t leader = 0;
  KindIndex kind = 0;
  /// Costs are seconds if this is empty. Otherwise they are steps of the model that it names.
  std::string unit;
  double cost = 0;
  double cost_left = 0;
};

class StepTimes {
 public:
  StepTimes(const CheckedManifest& checked, const Workload& workload)
      : checked_(checked), workload_(workload), devices_(workload.device_of_each_type()) {}

  /// From the cache, for the first type of device that the job can use.
  const std::optional<Profile>& profile_of(size_t job) {
    const JobNeeds needs = workload_.fit_to_devices(checked_.needs[job]);
    const auto [entry, is_new] = profiles_.try_emplace({needs.kind, needs.on_gpu});
    const auto device = std::ranges::find_if(devices_, [&](DeviceIndex each) {
      return may_run_on(needs, workload_.devices[each].spec);
    });
    if (is_new && workload_.profiles != nullptr && device != devices_.end()) {
      entry->second = workload_.profiles->find(workload_.devices[*device].spec.gpu,
                                               checked_.index->kind_key(needs.kind));
    }
    return entry->second;
  }

 private:
  const CheckedManifest& checked_;
  const Workload& workload_;
  std::vector<DeviceIndex> devices_;
  std::map<std::pair<KindIndex, bool>, std::optional<Profile>> profiles_;
};

double part_left(const record::Record& record, const std::string& id) {
  const record::JobRecord* resolved = record.resolved_as(id);
  const record::JobRecord& job = resolved != nullptr ? *resolved : *record.find(id);
  return job.is_finished() && !job.is_requeued ? 0 : 1 - job.checkpoint.fraction;
}

std::vector<Bundle> bundles_of(const CheckedManifest& checked, const Workload& workload,
                               const record::Record& record, const std::vector<size_t>& leaders) {
  const std::vector<Job>& jobs = checked.manifest.jobs;
  StepTimes times(checked, workload);
  std::map<size_t, Bundle> by_leader;
  for (size_t job = 0; job < jobs.size(); ++job) {
    Bundle& bundle =
        by_leader.try_emplace(leaders[job], Bundle{job, checked.needs[job].kind}).first->second;
    if (!times.profile_of(job) && bundle.unit.empty()) {
      const Value* model = jobs[job].settings.find("model.plugin");
      bundle.unit = "steps of " + (model != nullptr ? display_text(*model) : "");
    }
  }
  for (size_t job = 0; job < jobs.size(); ++job) {
    Bundle& bundle = by_leader.at(leaders[job]);
    const Work& work = checked.needs[job].work;
    const double cost = bundle.unit.empty() ? seconds_alone(work, times.profile_of(job).value())
                                            : std::max(1.0, work.steps + work.scoring_batches);
    bundle.cost += cost;
    bundle.cost_left += cost * part_left(record, jobs[job].id);
  }
  std::vector<Bundle> bundles;
  bundles.reserve(by_leader.size());
  for (auto& [leader, bundle] : by_leader) {
    bundles.push_back(std::move(bundle));
  }
  return bundles;
}

}  // namespace

std::vector<size_t> inseparable_jobs(const Manifest& manifest) {
  JobSets sets(manifest.jobs.size());
  for (const Dependency& dependency : manifest.dependencies) {
    if (!dependency.later.empty() && !dependency.earlier.empty()) {
      sets.join_all(dependency.later.front(), dependency.earlier);
      sets.join_all(dependency.later.front(), dependency.later);
    }
  }
  for (const Selection& selection : manifest.selections.all) {
    if (!selection.jobs.empty()) {
      sets.join_all(selection.jobs.front(), selection.candidates);
      sets.join_all(selection.jobs.front(), selection.jobs);
    }
  }
  for (const auto& [job, deferred] : manifest.selections.deferred) {
    sets.join_all(job, deferred.children);
  }
  join_searches(manifest.selections, sets);
  std::map<std::string, size_t> first_rivals;
  for (size_t job = 0; job < manifest.jobs.size(); ++job) {
    if (EarlyStop(manifest.jobs[job].settings).method == EarlyStop::Method::asha) {
      sets.join(job, first_rivals.try_emplace(manifest.jobs[job].name, job).first->second);
    }
  }
  std::vector<size_t> leaders(manifest.jobs.size());
  for (size_t job = 0; job < leaders.size(); ++job) {
    leaders[job] = sets.leader_of(job);
  }
  return leaders;
}

std::vector<int> split_jobs(const CheckedManifest& checked, const Workload& workload,
                            const record::Record& record, int count) {
  const std::vector<size_t> leaders = inseparable_jobs(checked.manifest);
  std::vector<Bundle> bundles = bundles_of(checked, workload, record, leaders);
  // Costs in different units cannot be weighed against each other, so each share gets its part of
  // each. Within one, the longest goes first, to the share that has least.
  const auto class_of = [](const Bundle& each) {
    return std::pair(each.cost_left == 0, each.unit);
  };
  const auto cost_of = [](const Bundle& each) {
    return each.cost_left > 0 ? each.cost_left : each.cost;
  };
  std::ranges::stable_sort(bundles, {}, [&](const Bundle& each) {
    return std::tuple(class_of(each), -cost_of(each), each.kind);
  });
  std::vector<int> shares(leaders.size());
  std::vector<size_t> held(static_cast<size_t>(count));  // bundles, which settle ties
  std::set<std::tuple<double, size_t, size_t>> loads;
  for (size_t index = 0; index < bundles.size(); ++index) {
    if (index == 0 || class_of(bundles[index]) != class_of(bundles[index - 1])) {
      loads.clear();
      for (size_t share = 0; share < held.size(); ++share) {
        loads.emplace(0, held[share], share);
      }
    }
    const auto [load, ties, share] = loads.extract(loads.begin()).value();
    loads.emplace(load + cost_of(bundles[index]), ++held[share], share);
    shares[bundles[index].leader] = static_cast<int>(share);
  }
  for (size_t job = 0; job < shares.size(); ++job) {
    shares[job] = shares[leaders[job]];
  }
  return shares;
}

}  // namespace packrun
