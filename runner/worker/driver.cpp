#include "runner/worker/driver.h"

#include <c10/util/ScopeExit.h>

#include <cstdlib>
#include <iostream>

#include "runner/job/setting_views.h"
#include "runner/protocol/job_output.h"
#include "runner/protocol/worker_activity.h"
#include "runner/worker/device/errors.h"
#include "runner/worker/plugin_host/python_turn.h"

namespace packrun::worker {
namespace {

constexpr std::chrono::microseconds kPauseWhileBusy{100};
constexpr std::chrono::seconds kPauseWhileIdle{60};
constexpr int kDeviceFaultStatus = 70;

}  // namespace

Driver::Driver(Channel& channel, const AssignWorker& assignment, DataCache data)
    : context_{.channel = &channel,
               // With bare braces, GCC 12 would destroy it twice if opening the device threw.
               .directory = RunDirectory{assignment.run_directory},
               .device = assignment.gpu == kCpu ? open_cpu() : open_gpu(assignment.gpu)},
      loader_(std::move(data), device()),
      progress_seconds_(assignment.progress_seconds) {
  context_.checkpoints.has_capture_checks = assignment.has_lanes;
}

void Driver::handle(StartJob order) {
  if (!context_.checkpoints.has_capture_checks) {
    // Neither pays on the CPU or in eager steps, and only a check could take them back.
    order.job.settings.set(kChannelsLastKey, {false});
    if (compiles_if_it_pays(order.job.settings)) {
      order.job.settings.set(kCompiledKey, {false});
    }
  }
  const bool is_preloaded = preloading_.job.valid() && preloaded_index_ == order.index;
  auto loading = is_preloaded ? std::move(preloading_) : loader_.load(order.index, order.job);
  jobs_.emplace_back(std::move(order), std::move(loading), context_);
}

void Driver::handle(PreloadJob hint) {
  preloaded_index_ = hint.index;
  preloading_ = loader_.load(hint.index, std::move(hint.job));
}

void Driver::handle(const StopJob& order) {
  for (ActiveJob& job : jobs_) {
    if (job.order().index == order.index && !job.order().probe_only) {
      job.stop(order);
    }
  }
}

void Driver::handle(const Verdict& verdict) {
  for (const ActiveJob& job : jobs_) {
    if (job.order().index == verdict.index && job.running() != nullptr) {
      job.running()->stopper().receive_verdict(verdict.step, verdict.stops);
    }
  }
}

std::chrono::microseconds Driver::turn() {
  const bool is_active = advance_jobs();
  jobs_.remove_if([](const ActiveJob& job) { return job.stage() == ActiveJob::Stage::ended; });
  if (since_progress_.seconds() >= progress_seconds_) {
    since_progress_ = {};
    for (ActiveJob& job : jobs_) {
      job.report_progress();
    }
  }
  publish_slowest_lane();
  if (is_active) {
    return {};
  }
  return jobs_.empty() ? kPauseWhileIdle : kPauseWhileBusy;
}

Activity Driver::advance_job(ActiveJob& job, TurnBudget budget) {
  using Stage = ActiveJob::Stage;
  const ActivityScope scope(own_activity().driver, job.order().index);
  const PrintingAs printing(job.order().job.id);
  const auto turn = c10::make_scope_exit(&end_python_turn);
  try {
    Activity activity = job.stage() == Stage::ended ? Activity::none : job.advance(budget);
    if (activity == Activity::blocked && budget.may_be_slow && job.stage() == Stage::prepared) {
      using enum Steps::Readiness;
      const Steps::Readiness readiness =
          job.may_use_python() ? job.steps().get_ready(*job.lane(), job.order().probe_only)
                               : waiting;
      activity = readiness == working || (readiness == ready && start(job)) ? Activity::slow
                                                                            : Activity::none;
    }
    if (job.stage() == Stage::ending) {
      end(job, /*has_failed=*/false);
    }
    return activity;
  } catch (const std::exception& error) {
    fail(job, error);
    return Activity::quick;
  }
}

void Driver::fail(ActiveJob& job, const std::exception& error) {
  const std::string message = message_of(error);
  if (const std::string fault = device().lasting_fault(); !fault.empty()) {
    // Any of the jobs may have caused it. The rank will find out which.
    std::cerr << "CUDA error: " << fault << '\n';
    context_.channel->flush();
    std::_Exit(kDeviceFaultStatus);
  }
  const uint64_t index = job.order().index;
  if (is_out_of_memory(error)) {
    context_.idle_lanes.clear();
    preloading_ = {};
    loader_.drop_unused();
  }
  if (job.order().probe_only) {
    job.end_with(ProbeEnded{index, message});
  } else if (is_out_of_memory(error)) {
    job.end_with(AttemptFailed{index, RetryCause::out_of_memory, message});
  } else if (dynamic_cast<const CaptureError*>(&error) != nullptr) {
    if (job.running() != nullptr && job.running()->uses_python()) {
      std::error_code is_absent;  // its replays may have been wrong
      std::filesystem::remove(context_.directory.checkpoint(job.order().job.id), is_absent);
      std::cerr << message + ", so it starts again eagerly\n";
    }
    job.end_with(AttemptFailed{index, RetryCause::not_capturable, message});
  } else {
    JobOutcome outcome = job.outcome(JobState::failed);
    outcome.error = message;
    job.end_with(JobEnded{index, std::move(outcome)});
  }
  end(job, /*has_failed=*/true);
}

void Driver::end(ActiveJob& job, bool has_failed) {
  release(job, has_failed);
  context_.channel->send(job.last_message());
  context_.channel->flush();
}

void Driver::publish_slowest_lane() const {
  uint64_t slowest = WorkerActivity::kNoJob;
  Clock::time_point earliest = Clock::time_point::max();
  for (const ActiveJob& job : jobs_) {
    if (const auto since = job.waiting_since(); since && *since < earliest) {
      slowest = job.order().index;
      earliest = *since;
    }
  }
  WorkerActivity::ThreadActivity& lane = own_activity().slowest_lane;
  lane.job.store(slowest, std::memory_order_relaxed);
  lane.changes.store(earliest.time_since_epoch().count(), std::memory_order_relaxed);
}

}  // namespace packrun::worker
