#pragma once

#include "runner/worker/driver.h"
#include "runner/worker/running/timing.h"

namespace packrun::worker {

/// Runs one job at a time, eagerly: any job on the CPU, and on a GPU one that cannot be captured.
class SoloDriver final : public Driver {
 public:
  using Driver::Driver;

 private:
  bool advance_jobs() override {
    return !jobs().empty() && advance_job(jobs().front(), {.may_be_slow = true}) != Activity::none;
  }

  bool start(ActiveJob& job) override {
    job.lane()->enter();
    if (!job.order().probe_only) {
      job.start({});
      return true;
    }
    if (job.order().wants_profile) {
      job.send_profile(probe_eagerly(job.steps(), *job.lane(), device()));
    }
    job.end_with(ProbeEnded{job.order().index});
    return true;
  }

  /// The worker is now idle, and the scheduler counts its memory as free.
  void release(ActiveJob& job, bool /*has_failed*/) override {
    job.release();
    device().release_cached_memory();
  }
};

}  // namespace packrun::worker
