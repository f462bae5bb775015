#include "runner/simulator/plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "runner/coordinator/coordinator.h"
#include "runner/job/setting_views.h"
#include "runner/manifest/entries/search_spec.h"
#include "runner/node/cores.h"
#include "runner/node/profile_client.h"
#include "runner/simulator/simulator.h"
#include "runner/support/errors.h"

namespace packrun {
namespace {

using Clock = std::chrono::steady_clock;

// From a process's start to its first step on an H100. It counts when no probe has timed the
// first use of CUDA's libraries.
constexpr double kLeastGpuStartupSeconds = 2.3;

// A capture check runs about this many steps, and sets the job up both eagerly and as a graph.
constexpr int kCheckSteps = 10;
constexpr int kCheckSetUps = 2;

constexpr double kUntimedSeconds = 60;

/// Jobs behave as their profiles and the cost model say. It is for planning, and can prove nothing
/// about either.
class PredictedSpeeds final : public SpeedModel {
 public:
  explicit PredictedSpeeds(const Workload& workload) : estimates_(workload.policy.max_jobs) {
    for (const OwnedDevice& device : workload.devices) {
      types_.push_back(estimates_.type_of(device.spec.gpu));
    }
  }

  /// Needed for each type of device that the kind may run on. A capture check that was not timed is
  /// estimated.
  void add(KindIndex kind, DeviceIndex device, const Profile& profile,
           std::optional<double> check_seconds) {
    estimates_.add_kind(kind);
    estimates_.learn(kind, types_[device], profile);
    known_[{kind, types_[device]}] = {profile,
                                      check_seconds.value_or(kCheckSteps * profile.step_seconds +
                                                             kCheckSetUps * profile.setup_seconds)};
  }

  const Profile& costs(KindIndex kind, DeviceIndex device) const override {
    return known_.at({kind, types_[device]}).profile;
  }

  double check_seconds(KindIndex kind, DeviceIndex device) const override {
    return known_.at({kind, types_[device]}).check_seconds;
  }

  std::vector<double> speeds(const Mix& mix, DeviceIndex device) const override {
    if (std::optional<Prediction> prediction = estimates_.predict(types_[device], mix)) {
      return std::move(prediction->speeds);
    }
    // With no prediction, they are taken to gain nothing.
    int jobs = 0;
    for (const auto& entry : mix.entries()) {
      jobs += entry.second;
    }
    std::vector<double> speeds(mix.entries().size(), 1.0 / jobs);
    return speeds;
  }

 private:
  struct Known {
    Profile profile;
    double check_seconds = 0;
  };

  Estimates estimates_;
  std::vector<GpuTypeIndex> types_;  ///< of each device
  std::map<std::pair<KindIndex, GpuTypeIndex>, Known> known_;
};

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// The most recently used model of GPU that has a profile of every kind that wants a GPU.
std::optional<GpuSpec> cached_gpu(const ProfileCache& cache, const CheckedManifest& checked) {
  std::set<KindIndex> kinds;
  for (const JobNeeds& needs : checked.needs) {
    if (needs.on_gpu) {
      kinds.insert(needs.kind);
    }
  }
  for (const GpuSpec& gpu : cache.gpus()) {
    if (std::ranges::all_of(kinds, [&](KindIndex kind) {
          return cache.find(gpu, checked.index->kind_key(kind)).has_value();
        })) {
      return gpu;
    }
  }
  return std::nullopt;
}

/// This host's devices, or `count` like its first GPU, or `count` cores.
std::vector<OwnedDevice> devices_for(const HostDescription& host, bool wants_gpu,
                                     std::optional<int> count) {
  std::vector<OwnedDevice> devices =
      assign_devices({{host_name(), 0, allowed_cpus(), cpu_limit(), host}});
  OwnedDevice cpu = devices.back();
  if (!wants_gpu) {
    cpu.spec.cores = count.value_or(cpu.spec.cores);
    return {cpu};
  }
  if (count) {
    devices.resize(1);
    devices.resize(static_cast<size_t>(*count), OwnedDevice(devices.front()));
    for (int rank = 0; rank < *count; ++rank) {
      devices[rank].rank = rank;
    }
    devices.push_back(cpu);
  }
  return devices;
}

/// Gives the speed model every profile. Returns whether a GPU was probed. `untimed` gets the names
/// of commands that have never run here.
bool gather_profiles(const Workload& workload, const CheckedManifest& checked, ProfileCache& cache,
                     ValidationClient& client, PredictedSpeeds& speed_model,
                     std::set<std::string>& untimed) {
  std::optional<std::pair<DeviceIndex, ProfileClient>> profiler;
  bool has_probed_gpu = false;
  const auto gather = [&](JobIndex job, DeviceIndex index) {
    const OwnedDevice& device = workload.devices[index];
    const KindIndex kind = workload.jobs[job].needs.kind;
    if (const std::optional<Profile> profile =
            cache.find(device.spec.gpu, checked.index->kind_key(kind))) {
      speed_model.add(kind, index, *profile, std::nullopt);
      return;
    }
    if (workload.jobs[job].needs.is_command) {
      // To time it would be to run it.
      const double limit = RunLimits(workload.jobs[job].job.settings).timeout_seconds;
      speed_model.add(kind, index, profile_of({}, std::isinf(limit) ? kUntimedSeconds : limit), 0);
      untimed.insert(workload.jobs[job].job.name);
      return;
    }
    // Only the client's worker is up already, and another's start is no part of a capture check.
    bool is_warm = true;
    if (!profiler || profiler->first != index) {
      is_warm = !profiler;
      profiler.emplace(index, ProfileClient(device.gpu, client.release()));
    }
    const Clock::time_point start = Clock::now();
    const Probe probe =
        profiler->second.probe(workload.jobs[job].job, where_stated(checked.manifest, job));
    if (!probe.profile) {
      throw SetupError(fmt::format("the job `{}` cannot be timed on {}: {}",
                                   workload.jobs[job].job.name, device.name(), probe.failure));
    }
    const double check_seconds = std::max(0.0, seconds_since(start) - probe.profile->load_seconds);
    speed_model.add(kind, index, *probe.profile,
                    is_warm ? std::optional(check_seconds) : std::nullopt);
    cache.store(device.spec.gpu, checked.index->kind_key(kind), *probe.profile);
    has_probed_gpu = has_probed_gpu || device.spec.gpu;
  };
  for (const DeviceIndex device : workload.device_of_each_type()) {
    std::set<KindIndex> kinds;
    for (JobIndex job = 0; job < workload.jobs.size(); ++job) {
      const JobNeeds& needs = workload.jobs[job].needs;
      if (may_run_on(needs, workload.devices[device].spec) && kinds.insert(needs.kind).second) {
        gather(job, device);
      }
    }
  }
  return has_probed_gpu;
}

void add_groups(Plan& plan, const Workload& workload, const SpeedModel& speed_model,
                const Simulator& simulator) {
  std::map<std::pair<std::string_view, bool>, size_t> places;
  for (JobIndex job = 0; job < workload.jobs.size(); ++job) {
    const Simulator::Outcome& outcome = simulator.outcome_of(job);
    const std::string& name = workload.jobs[job].job.name;
    const bool on_gpu = workload.devices[outcome.device].spec.gpu.has_value();
    const auto [place, is_new] = places.try_emplace({name, on_gpu}, plan.groups.size());
    if (is_new) {
      plan.groups.push_back({name, on_gpu ? "cuda" : "cpu"});
    }
    PlannedGroup& group = plan.groups[place->second];
    const JobNeeds& needs = workload.jobs[job].needs;
    const double seconds = seconds_alone(needs.work, speed_model.costs(needs.kind, outcome.device));
    group.seconds_alone += (seconds - group.seconds_alone) / static_cast<double>(++group.jobs);
    group.max_co_runners = std::max(group.max_co_runners, outcome.max_co_runners);
    group.end_seconds = std::max(group.end_seconds, plan.startup_seconds + outcome.end_seconds);
  }
}

/// In a run, the sampler holds them back.
void wait_for_earlier_samples(Manifest& manifest) {
  for (const Search& search : manifest.selections.searches) {
    for (size_t sample = search.spec->parallel; sample < search.samples.size(); ++sample) {
      manifest.dependencies.push_back({.earlier = search.samples[sample - search.spec->parallel],
                                       .later = search.samples[sample],
                                       .ranks = true});
    }
  }
}

}  // namespace

Plan make_plan(CheckedManifest checked, ValidationClient& client, Policy policy,
               std::optional<int> devices, Clock::time_point start) {
  const std::optional<HostDescription> known = host_for_commands(checked);
  HostDescription host = known ? *known : client.describe_host();
  Plan plan{.jobs = checked.needs.size(), .startup_seconds = seconds_since(start)};
  const SimulatorOptions options{std::min(plan.startup_seconds, kWorkerStartSeconds)};
  ProfileCache cache = ProfileCache::of_user(host.libtorch_version);
  bool wants_gpu = std::ranges::any_of(checked.needs, &JobNeeds::on_gpu);
  if (wants_gpu && host.gpus.empty()) {
    if (const std::optional<GpuSpec> gpu = cached_gpu(cache, checked)) {
      host.gpus.push_back({.spec = *gpu});
      plan.note = fmt::format("{}, so this plan uses cached profiles of the {}", host.why_no_gpu,
                              gpu->gpu_type);
    } else {
      wants_gpu = false;
      plan.note = fmt::format(
          "{}, and no GPU has cached profiles of all these jobs, so this plan is for CPU cores",
          host.why_no_gpu);
    }
  }
  if (std::ranges::any_of(checked.manifest.jobs, [](const Job& job) {
        return EarlyStop(job.settings).method != EarlyStop::Method::none;
      })) {
    plan.note += plan.note.empty() ? "" : "; ";
    plan.note += "the plan lets every job train to its end, so `early_stop` can only shorten it";
  }
  if (!checked.manifest.selections.all.empty()) {
    plan.note += plan.note.empty() ? "" : "; ";
    plan.note += "for `from.best` the plan supposes that the first candidate wins";
  }
  if (!checked.manifest.selections.searches.empty()) {
    plan.note += plan.note.empty() ? "" : "; ";
    plan.note += "for `sweep.search` the plan supposes middling numbers and the first choices";
  }
  wait_for_earlier_samples(checked.manifest);
  prepare_for_timing(checked);
  Workload workload{policy, devices_for(host, wants_gpu, devices), &cache};
  if (wants_gpu && std::ranges::none_of(checked.needs, [&](const JobNeeds& needs) {
        return may_run_on(needs, workload.devices.back().spec);
      })) {
    workload.devices.pop_back();
  }
  workload.require_gpus_together(checked);
  workload.take_jobs(checked);
  plan.devices = describe_devices(workload.devices);

  PredictedSpeeds speed_model(workload);
  std::set<std::string> untimed;
  if (!gather_profiles(workload, checked, cache, client, speed_model, untimed) && wants_gpu &&
      !known) {
    plan.startup_seconds = std::max(plan.startup_seconds, kLeastGpuStartupSeconds);
  }
  if (!untimed.empty()) {
    plan.note += plan.note.empty() ? "" : "; ";
    plan.note += fmt::format(
        "no command of `{}` has finished here, so each counts as its `timeout`, or else a minute",
        fmt::join(untimed, "`, `"));
  }
  Simulator simulator(workload, speed_model, options);
  RunRecorder no_record;
  RunObserver no_display;
  JobIntake intake(workload, no_record);
  coordinate(workload, intake, simulator, no_record, no_display);
  plan.makespan_seconds = plan.startup_seconds + simulator.now();
  add_groups(plan, workload, speed_model, simulator);
  return plan;
}

}  // namespace packrun
