// What adds, resolves and stops jobs while a run goes on.
#pragma once

#include <string>

#include "runner/protocol/messages.h"
#include "schedulers/cost/index.h"

namespace packrun {

namespace record {
class Record;
}  // namespace record

/// The run's jobs, as a source sees them. The manifest's come first, in its order.
///
/// A new job is checked, then journalled, and only then scheduled. One that has its result from an
/// earlier launch ends with that, and one whose check finds an error fails.
class JobSink {
 public:
  virtual ~JobSink() = default;

  virtual const Job& job(JobIndex job) const = 0;
  virtual bool has_ended(JobIndex job) const = 0;
  /// Whether it is another share's, as all its rivals then are. It never ends here.
  virtual bool is_elsewhere(JobIndex /*job*/) const { return false; }

  /// It has no parent, and its id is that of no other job of the launch.
  virtual JobIndex add(Job job) = 0;
  /// Puts a job in the place of a placeholder. `reason` names the winner that it is made from.
  virtual void resolve(JobIndex placeholder, Job job, std::string reason) = 0;
  /// If a failure is the cause, the jobs that are to run after it are skipped too.
  virtual void skip(JobIndex placeholder, std::string reason, bool follows_failure) = 0;
};

/// It keeps nothing between launches: each begins with resume(), where it finds in the record what
/// it had done, and adds those jobs again.
class JobSource {
 public:
  struct Verdict {
    bool stops = false;
    std::string reason;  ///< only the first time that it stops a job
  };

  virtual ~JobSource() = default;

  /// Both outlive the run. on_ended() does not come for a job that has ended when this returns.
  virtual void resume(const record::Record& record, JobSink& sink) = 0;
  /// Once for each job of the launch, finished ones too, before any other call about it.
  virtual void on_checked(JobIndex /*job*/, const Inspection& /*inspection*/) {}

  // A job that starts again repeats these.
  virtual void on_started(JobIndex /*job*/) {}
  virtual void on_reached(JobIndex /*job*/, const HistoryPoint& /*point*/) {}
  /// The job has reported its validation at `step`, and waits.
  virtual Verdict on_validation(JobIndex /*job*/, int64_t /*step*/) { return {}; }

  /// The record has the outcome. A placeholder can end too, as skipped.
  virtual void on_ended(JobIndex /*job*/, JobState /*state*/) {}

  /// Does what has become due, and returns whether that was anything. Never waits. It comes after
  /// resume() and after any news, until no source has anything to do.
  virtual bool advance() { return false; }
  /// Whether it expects an answer from outside the run, so that advance() should come soon.
  virtual bool is_waiting() const { return false; }
};

}  // namespace packrun
