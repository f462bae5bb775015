#include "runner/worker/shared_gpu_driver.h"

#include <iostream>
#include <vector>

#include "runner/job/setting_views.h"
#include "runner/worker/device/capture_lock.h"

namespace packrun::worker {
namespace {

// Memory is cached for each lane apart, so that of a larger job is given back when it ends.
constexpr int64_t kCachedMemoryDivisor = 40;
// More jobs fill each other's gaps, so each keeps to one stream, for validation and for branches.
constexpr int kMostForkingJobs = 4;
constexpr int kMostPrefillRounds = 50;  // a lane may drain as fast as it is filled

std::pair<uint64_t, std::string_view> check_key(const ActiveJob& job) {
  return {job.order().kind, job.steps().job().plan.method()};
}

}  // namespace

bool SharedGpuDriver::advance_jobs() {
  // Every lane is filled first. Then one job may be slow, so that starts are staggered.
  const bool is_crowded = std::ssize(jobs()) > kMostForkingJobs;
  const bool has_room = !is_crowded && may_overlap_;
  bool is_active = false;
  std::vector<std::list<ActiveJob>::iterator> blocked;
  for (auto job = jobs().begin(); job != jobs().end(); ++job) {
    if (job->lane() != nullptr) {
      job->lane()->set_crowded(is_crowded);
    }
    const Activity activity = advance_job(*job, {.has_room = has_room});
    is_active = is_active || activity == Activity::quick;
    if (activity == Activity::blocked) {
      blocked.push_back(job);
    }
  }
  for (const auto job : blocked) {
    prefill_other_streams(*job, has_room);
    if (advance_job(*job, {.may_be_slow = true, .has_room = has_room}) != Activity::none) {
      jobs().splice(jobs().end(), jobs(), job);  // so that each gets to be slow in turn
      return true;
    }
  }
  return is_active;
}

void SharedGpuDriver::prefill_other_streams(const ActiveJob& slow_one, bool has_room) {
  const double seconds = slow_one.running() != nullptr ? slow_one.running()->slow_seconds() : 0;
  // The jobs of a stack queue one segment in each round.
  bool needs_round = seconds > 0;
  for (int round = 0; round < kMostPrefillRounds && std::exchange(needs_round, false); ++round) {
    for (ActiveJob& other : jobs()) {
      if (&other != &slow_one && other.running() != nullptr) {
        const Activity activity =
            advance_job(other, {.absence_seconds = seconds, .has_room = has_room});
        needs_round = needs_round || (activity == Activity::quick && other.running() != nullptr &&
                                      other.running()->is_held());
      }
    }
  }
}

bool SharedGpuDriver::start(ActiveJob& job) {
  const StartJob& order = job.order();
  const JobPlan& plan = job.steps().job().plan;
  const auto known = checks_.find(check_key(job));
  const bool needs_trace = order.wants_profile && order.wants_trace;
  const bool needs_check = known == checks_.end() || (needs_trace && !known->second.was_traced);
  if (needs_check && !check(job)) {
    return false;
  }
  const CaptureCheckResult& result = checks_.at(check_key(job));
  if (!result.obstacle.empty() && !plan.method().empty()) {
    const bool blames_layout = result.is_bound_to_layout || !plan.compiles;
    std::cerr << c10::str("it does not run ", blames_layout ? "channels-last" : "compiled",
                          ", since ", result.obstacle, "\n");
    job.do_without(blames_layout ? kChannelsLastKey : kCompiledKey);
    reload(job, /*has_failed=*/needs_check);
    return true;
  }
  if (order.wants_profile) {
    const LoadedJob& loaded = job.steps().job();
    Profile profile = result.profile;
    profile.load_seconds = loaded.load_seconds;
    add_driving_costs(result.tuning, loaded.plan, job.steps().traits(),
                      job.steps().feed(loaded.plan.main_phase()).streams(), profile);
    job.send_profile(std::move(profile), result.obstacle);
  }
  if (!result.obstacle.empty()) {
    throw CaptureError(result.obstacle);
  }
  job.lane()->enter();
  if (order.probe_only) {
    job.end_with(ProbeEnded{order.index});
  } else if (needs_check && (job.steps().python() != nullptr || plan.is_channels_last)) {
    reload(job, /*has_failed=*/false);  // such a check cannot be undone
  } else {
    job.start(result.tuning);
  }
  return true;
}

bool SharedGpuDriver::check(ActiveJob& job) {
  std::unique_lock alone(capture_check_mutex(), std::defer_lock);
  if (!job.has_first_batches() || !alone.try_lock()) {
    return false;
  }
  for (const ActiveJob& other : jobs()) {
    if (other.lane() != nullptr) {
      other.lane()->wait();
    }
  }
  job.lane()->enter();
  job.lane()->set_crowded(false);
  const StartJob& order = job.order();
  checks_[check_key(job)] =
      check_capture(order.job.settings, job.steps(), *job.lane(), device(), order.wants_trace);
  note_stall();
  return true;
}

void SharedGpuDriver::reload(ActiveJob& job, bool has_failed) {
  if (std::unique_ptr<Lane> lane = job.release(); !has_failed) {
    keep_lane(std::move(lane));
  }
  job.reload(loader().load(job.order().index, job.order().job));
}

void SharedGpuDriver::release(ActiveJob& job, bool has_failed) {
  if (const auto* ended = std::get_if<JobEnded>(&job.last_message());
      ended != nullptr && ended->outcome.captured) {
    loader().recycle(job.order().job.settings, job.steps().job());
  }
  std::unique_ptr<Lane> lane = job.release();
  const auto known = checks_.lower_bound({job.order().kind, ""});
  const bool was_large =
      known != checks_.end() && known->first.first == job.order().kind &&
      known->second.profile.memory_bytes > device().memory_bytes() / kCachedMemoryDivisor;
  // After a failure the lane's generator may be stuck in a capture.
  if (was_large || has_failed) {
    lane.reset();
    device().release_cached_memory();
    note_stall();
  } else if (lane) {
    keep_lane(std::move(lane));
  }
}

void SharedGpuDriver::note_stall() {
  for (const ActiveJob& job : jobs()) {
    if (job.running() != nullptr) {
      job.running()->timer().disturb();
    }
  }
}

}  // namespace packrun::worker
