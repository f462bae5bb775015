#pragma once

#include <string>

#include "runner/record/run_store.h"

namespace packrun {

/// Takes down what happens in a run. RunStore says what each function means.
class RunRecorder {
 public:
  RunRecorder() = default;
  RunRecorder(const RunRecorder&) = delete;
  RunRecorder& operator=(const RunRecorder&) = delete;
  virtual ~RunRecorder() = default;

  virtual std::optional<JobOutcome> standing_outcome(const std::string& id) = 0;
  virtual void job_started(const std::string& id, const Placement& placement) = 0;
  virtual void job_reached(const std::string& id, const HistoryPoint& point) = 0;
  virtual void job_saved(const std::string& id, const SavedProgress& progress) = 0;
  virtual void job_returned(const std::string& id, const std::string& error) = 0;
  virtual void job_ended(const std::string& id, const JobOutcome& outcome, int max_co_runners) = 0;
  virtual void decided(const Decision& decision) = 0;
  virtual int retries_used(const std::string& id) const = 0;
  virtual std::string inputs_of(const std::string& id) const = 0;
  virtual std::string changed_input(const std::string& id, uint64_t round) = 0;
  virtual void sync() = 0;
  virtual void write_results() = 0;
};

/// That of a real run.
class StoredLedger final : public RunRecorder {
 public:
  explicit StoredLedger(RunStore& store) : store_(&store) {}

  std::optional<JobOutcome> standing_outcome(const std::string& id) override {
    return store_->standing_outcome(id);
  }
  void job_started(const std::string& id, const Placement& placement) override {
    store_->job_started(id, placement);
  }
  void job_reached(const std::string& id, const HistoryPoint& point) override {
    store_->job_reached(id, point);
  }
  void job_saved(const std::string& id, const SavedProgress& progress) override {
    store_->job_saved(id, progress);
  }
  void job_returned(const std::string& id, const std::string& error) override {
    store_->job_returned(id, error);
  }
  void job_ended(const std::string& id, const JobOutcome& outcome, int max_co_runners) override {
    store_->job_ended(id, outcome, max_co_runners);
  }
  void decided(const Decision& decision) override { store_->decided(decision); }
  int retries_used(const std::string& id) const override { return store_->retries_used(id); }
  std::string inputs_of(const std::string& id) const override { return store_->inputs_of(id); }
  std::string changed_input(const std::string& id, uint64_t round) override {
    return store_->changed_input(id, round);
  }
  void sync() override { store_->sync(); }
  void write_results() override { store_->write_results(); }

 private:
  RunStore* store_;
};

}  // namespace packrun
