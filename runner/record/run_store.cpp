#include "runner/record/run_store.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <system_error>
#include <unordered_set>

#include "runner/job/setting_views.h"
#include "runner/record/backlog.h"
#include "runner/record/identifier.h"
#include "runner/record/journal.h"
#include "runner/record/journal_mark.h"
#include "runner/record/live_progress.h"
#include "runner/record/run_lock.h"
#include "runner/record/tables.h"
#include "runner/support/errors.h"
#include "runner/support/hash.h"
#include "runner/support/text/spelling.h"

namespace packrun {

namespace fs = std::filesystem;

namespace {

using record::seconds_since_epoch;

RunDirectory prepared(RunDirectory directory) {
  std::error_code error;
  fs::create_directories(directory.root, error);
  if (error) {
    throw std::system_error(error, "cannot make the run directory " + directory.root.string());
  }
  if (!fs::exists(directory.journal()) && fs::exists(directory.results())) {
    throw SetupError(fmt::format(
        "{} has no journal beside it, so a run would replace its results; move it, or choose "
        "another --output",
        directory.results().string()));
  }
  results::refuse_to_replace_newer(directory.results());
  return directory;
}

/// What a rank or a worker that is killed while it writes leaves behind.
void remove_leftovers(const RunDirectory& directory) {
  remove_temporaries(directory.root);
  for (const fs::path& file :
       {directory.weights(""), directory.predictions(""), directory.checkpoint("")}) {
    remove_temporaries(file.parent_path());
  }
  record::remove_live_progress(directory);
}

/// Makes the directory this run's own, and returns the journal's path.
fs::path take_over(const RunDirectory& directory, const record::RunLock& lock) {
  remove_leftovers(directory);
  if (lock.was_taken_on_presumption() && fs::exists(directory.journal())) {
    // If the earlier run wakes in the middle of a write, that goes to a file without a name.
    replace_file(directory.journal(),
                 [&](const fs::path& temporary) { fs::copy_file(directory.journal(), temporary); });
  }
  return directory.journal();
}

}  // namespace

struct RunStore::State {
  RunDirectory directory;
  record::RunLock lock;
  record::Record record;
  record::JournalWriter journal;
  std::map<std::shared_ptr<const Settings::Entries>, std::string> bases{{nullptr, ""}};
  Launch launch;
  std::shared_ptr<record::InputScanner> scanner;
  record::Identifier identifier{record, *scanner, directory};
  record::SavedFiles files{directory, scanner->files()};
  // Ids of this launch's jobs.
  std::unordered_set<std::string> moved;     ///< their inputs have changed, and their files not yet
  std::unordered_set<std::string> to_run;    ///< and have not ended
  std::unordered_set<std::string> unsure;    ///< finished, but their parent is to run
  std::unordered_set<std::string> replaced;  ///< they have run again, to other numbers
  std::vector<std::string> unlisted;         ///< added since the last sync

  State(RunDirectory where, const record::RunLock::WaitNotice& on_wait,
        std::shared_ptr<record::InputScanner> inputs)
      : directory(prepared(std::move(where))),
        lock(directory.root, on_wait),
        journal(take_over(directory, lock), [this](std::string_view json) { record.apply(json); }),
        scanner(inputs ? std::move(inputs) : std::make_shared<record::InputScanner>()) {
    record::protect_fuller_results(directory, !record.launches().empty(), on_wait);
  }

  void sync() {
    if (!unlisted.empty()) {
      unlisted.insert(unlisted.begin(), record.listed().begin(), record.listed().end());
      add(record::Listed{std::exchange(unlisted, {})});
    }
    lock.check();
    journal.sync();
    lock.check();  // so whoever takes over will read what was just written
  }

  /// The record takes the event as stored, so that it is always what a replay would give.
  void add(record::Event event) {
    const std::string json = record::encode(event);
    record::make_as_stored(event);
    record.apply_event(std::move(event));
    journal.append(json);
  }

  void add_launch() {
    if (record.launches().empty() && fs::exists(directory.manifest()) &&
        read_file(directory.manifest()) != launch.manifest_text) {
      throw SetupError(fmt::format("a run would replace {}; choose another --output",
                                   directory.manifest().string()));
    }
    record::Launched event{seconds_since_epoch(), launch.name, {}, launch.provenance};
    if (repaired_text(launch.manifest_text) != record.manifest_text()) {
      event.manifest_text = launch.manifest_text;
    }
    add(event);
  }

  void define(const Job& job) {
    const auto [base, is_new] = bases.try_emplace(job.settings.base());
    if (is_new) {
      // A base is named by a hash of its contents.
      base->second = stable_hash(record::encode(record::BaseDefined{"", *base->first}));
      if (!record.has_base(base->second)) {
        add(record::BaseDefined{base->second, *base->first});
      }
    }
    record::InputsDefined inputs = identifier.identify(job);
    if (record.find_inputs(inputs.inputs) == nullptr) {
      add(std::move(inputs));
    }
    const record::Identity& identity = identifier.of(job.id);
    const record::JobRecord* known = record.find(job.id);
    if (!identity.changes.empty()) {
      files.keep(job.id, *known->result);
    }
    if (!identity.changes.empty() ||
        (known != nullptr && known->has_superseded && known->inputs != identity.inputs)) {
      moved.insert(job.id);
    }
    record::Event event = record::JobDefined{job.id,          job.name,
                                             base->second,    job.settings.own(),
                                             identity.inputs, identity.sampled_inputs};
    if (known == nullptr || record::encode(event) !=
                                record::encode(record::JobDefined{
                                    job.id, known->job.name, known->base, known->job.settings.own(),
                                    known->inputs, known->sampled_inputs})) {
      add(std::move(event));
    }
  }

  void requeue(const std::string& id) {
    if (const auto& result = record.find(id)->result) {
      files.keep(id, *result);
      add(record::Requeued{id});
    }
  }

  /// They were made from weights that the parent no longer has.
  void drop_checkpoints_of_children(const std::string& parent) {
    for (const std::string& id : directory.checkpointed_jobs()) {
      const record::JobRecord* child = record.find(id);
      if (child != nullptr && parent_id(child->job.settings) == parent) {
        fs::remove(directory.checkpoint(id));
        add(record::Checkpointed{id});
      }
    }
  }

  Backlog queue(const std::vector<Job>& jobs) {
    for (bool is_synced = false; const Job& job : jobs) {
      const record::JobRecord& known = *record.find(job.id);
      if (known.has_superseded && !std::exchange(is_synced, true)) {
        sync();
      }
      if (moved.erase(job.id) > 0) {
        files.clear(job.id);
      }
      files.arrange(known);
    }
    const Backlog sure = record::find_backlog(record, files, launch, jobs);
    Backlog backlog{.finished = sure.finished, .failed = sure.failed};
    for (size_t index = 0; index < jobs.size(); ++index) {
      const Job& job = jobs[index];
      if (std::ranges::binary_search(sure.jobs, index)) {
        requeue(job.id);
      } else if (record.find(job.id)->is_finished() && to_run.contains(parent_id(job.settings))) {
        unsure.insert(job.id);
        --backlog.finished;
      } else {
        continue;
      }
      to_run.insert(job.id);
      backlog.jobs.push_back(index);
    }
    scanner->files().save_cache();
    return backlog;
  }

  std::optional<JobOutcome> queue_one(const Job& job) {
    return queue({job}).jobs.empty() ? std::optional(record.find(job.id)->result.value().outcome)
                                     : std::nullopt;
  }
};

RunStore::RunStore(RunDirectory directory, const std::function<void(const std::string&)>& on_wait,
                   std::shared_ptr<record::InputScanner> scanner) {
  try {
    state_ = std::make_unique<State>(std::move(directory), on_wait, std::move(scanner));
  } catch (const std::system_error& error) {
    throw SetupError(error.what());
  }
}

RunStore::~RunStore() {
  try {
    state_->lock.check();
    remove_leftovers(state_->directory);
    sync();
    state_->files.tidy();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
                                     // Whoever needs to know calls sync() first.
  }
}

Backlog RunStore::begin(const Launch& launch, const std::vector<Job>& jobs) {
  State& state = *state_;
  state.launch = launch;
  state.add_launch();
  record::Listed listed;
  for (const Job& job : jobs) {
    state.define(job);
    listed.jobs.push_back(job.id);
  }
  if (listed.jobs != state.record.listed()) {
    state.add(std::move(listed));
  }
  Backlog backlog = state.queue(jobs);
  sync();
  for (const std::string& id :
       record::remove_stale_checkpoints(state.record, state.directory, launch)) {
    if (state.record.find(id)->paused) {
      state.add(record::Checkpointed{id});
    }
  }
  // This also syncs the directory, and with it a new journal's name.
  replace_file(state.directory.manifest(), launch.manifest_text);
  return backlog;
}

std::optional<JobOutcome> RunStore::add(const Job& job) {
  State& state = *state_;
  if (const record::JobRecord* known = state.record.find(job.id);
      known != nullptr && (known->is_listed || std::ranges::count(state.unlisted, job.id) > 0)) {
    throw std::logic_error("the job " + job.id + " is part of the launch already");
  }
  state.define(job);
  state.unlisted.push_back(job.id);
  return state.queue_one(job);
}

std::optional<JobOutcome> RunStore::resolve(const std::string& placeholder, const Job& job,
                                            const std::string& reason) {
  State& state = *state_;
  const record::JobRecord* before = state.record.resolved_as(placeholder);
  const bool is_same_job = before != nullptr && before->job.id == job.id;
  const bool is_news = !is_same_job || before->job.settings.get_or("winner.score", 0.0) !=
                                           job.settings.get_or("winner.score", 0.0);
  state.define(job);
  if (!is_same_job) {
    state.add(record::Resolved{placeholder, job.id});
  }
  if (is_news && !reason.empty()) {
    decided({job.id, "", "choose", NAN, NAN, reason});
  }
  return state.queue_one(job);
}

void RunStore::reopen(const std::string& placeholder) {
  State& state = *state_;
  if (const record::JobRecord* job = state.record.resolved_as(placeholder)) {
    // It may win again only in a later round of a Slurm job, for which the options do not count.
    if (job->result && record::is_asked_again(state.record, state.launch, *job)) {
      state.add(record::Requeued{job->job.id});
    }
    state.add(record::Resolved{placeholder, ""});
  }
}

bool RunStore::lacks_something(const Job& job) const {
  return state_->files.lacks_something(job, *state_->record.find(job.id)->result);
}

std::set<std::string> RunStore::jobs_with_new_inputs(const std::vector<Job>& jobs) {
  std::set<std::string> ids;
  for (const Job& job : jobs) {
    state_->identifier.identify(job);
    if (!state_->identifier.of(job.id).changes.empty()) {
      ids.insert(job.id);
    }
  }
  return ids;
}

std::optional<JobOutcome> RunStore::standing_outcome(const std::string& id) {
  State& state = *state_;
  if (state.unsure.erase(id) == 0) {
    return std::nullopt;
  }
  const record::JobRecord& job = *state.record.find(id);
  if (state.replaced.contains(parent_id(job.job.settings))) {
    state.requeue(id);
    return std::nullopt;
  }
  state.to_run.erase(id);
  return job.result.value().outcome;
}

void RunStore::job_started(const std::string& id, const Placement& placement) {
  state_->add(record::Started{id, placement, seconds_since_epoch()});
}

void RunStore::job_reached(const std::string& id, const HistoryPoint& point) {
  state_->add(record::Reached{id, point, seconds_since_epoch()});
}

void RunStore::job_saved(const std::string& id, const SavedProgress& progress) {
  state_->add(record::Checkpointed{id, progress, seconds_since_epoch()});
}

void RunStore::job_returned(const std::string& id, const std::string& error) {
  state_->add(record::Returned{id, error});
}

void RunStore::job_ended(const std::string& id, const JobOutcome& outcome, int max_co_runners) {
  State& state = *state_;
  const record::JobRecord& job = *state.record.find(id);
  const std::optional<record::Result> earlier = job.is_finished() ? job.result : std::nullopt;
  const size_t superseded = job.superseded.size();
  const bool has_failed = outcome.state == JobState::failed;
  const bool has_inputs = !has_failed || changed_input(id, 0).empty();
  state.add(record::Ended{id, outcome, max_co_runners, has_inputs ? job.inputs : "",
                          seconds_since_epoch()});
  if (earlier && has_failed) {
    decided({id, "", "keep", NAN, NAN,
             "its earlier result stays, since that failed: " + outcome.error});
  } else if (earlier && is_finished(outcome.state) && job.superseded.size() == superseded) {
    state.files.release(id, *earlier);
  } else if (earlier && is_finished(outcome.state)) {
    state.replaced.insert(id);
    state.drop_checkpoints_of_children(id);
  }
  state.to_run.erase(id);
  state.files.arrange(job);
}

void RunStore::decided(const Decision& decision) {
  state_->add(record::Decided{seconds_since_epoch(), decision});
}

int RunStore::retries_used(const std::string& id) const {
  return state_->record.find(id)->retries_used;
}

std::string RunStore::inputs_of(const std::string& id) const {
  const record::JobRecord& job = *state_->record.find(id);
  return job.sampled_inputs.empty() ? job.inputs : job.sampled_inputs;
}

std::string RunStore::changed_input(const std::string& id, uint64_t round) {
  record::FileVersions& versions = state_->scanner->files();
  for (const std::string& path : *state_->identifier.of(id).paths) {
    if (round > 0 ? versions.has_changed(path, round) : versions.was_changed(path)) {
      return path;
    }
  }
  return "";
}

const record::Record& RunStore::record() const {
  return state_->record;
}

void RunStore::publish(const record::LiveProgress& progress) {
  state_->lock.check();
  record::write_live_progress(state_->directory, progress);
}

void RunStore::sync() {
  state_->sync();
}

void RunStore::write_results() {
  sync();
  record::write_results(state_->record, state_->directory);
}

}  // namespace packrun
