#include "runner/record/run_store.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <stdexcept>
#include <system_error>
#include <unordered_set>

#include "runner/job/command_line.h"
#include "runner/job/setting_views.h"
#include "runner/record/backlog.h"
#include "runner/record/command_folders.h"
#include "runner/record/identifier.h"
#include "runner/record/journal_mark.h"
#include "runner/record/live_progress.h"
#include "runner/record/own_journal.h"
#include "runner/record/run_reader.h"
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
  for (const fs::path& file : {directory.weights(""), directory.predictions(""),
                               directory.checkpoint(""), directory.state("")}) {
    remove_temporaries(file.parent_path());
  }
  record::remove_live_progress(directory);
}

/// Nobody else may be at work in the directory.
void tidy(const RunDirectory& directory, const record::SavedFiles& files) {
  remove_leftovers(directory);
  files.tidy();
  if (std::error_code is_not_empty; fs::is_directory(directory.checkpoints(), is_not_empty)) {
    fs::remove(directory.checkpoints(), is_not_empty);
  }
}

bool has_fresh_results(const RunDirectory& directory) {
  std::error_code is_missing;
  const fs::file_time_type written = fs::last_write_time(directory.results(), is_missing);
  return !is_missing &&
         std::chrono::abs(fs::file_time_type::clock::now() - written) < std::chrono::seconds(10);
}

}  // namespace

struct RunStore::State {
  RunDirectory directory;
  std::optional<Share> share;
  std::unique_ptr<record::RunLock> gate;
  record::Record record;
  std::optional<record::OwnJournal> journal;  ///< none once a share has finished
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
  std::map<std::string, double> latest_ends;  ///< by entry; infinite if a job of it is to run
  std::unordered_set<std::string> own;        ///< listed, and not another share's

  State(RunDirectory where, const record::RunLock::WaitNotice& on_wait,
        std::shared_ptr<record::InputScanner> inputs, std::optional<Share> part)
      : directory(prepared(std::move(where))),
        share(std::move(part)),
        gate(share || fs::exists(directory.shares()) ? record::pass_gate(directory) : nullptr),
        journal(std::in_place, directory, share, record, on_wait),
        scanner(inputs ? std::move(inputs) : std::make_shared<record::InputScanner>()) {
    if (journal->has_whole_run()) {
      remove_leftovers(directory);
      record::protect_fuller_results(directory, !record.launches().empty(), on_wait);
    }
    // The first of the shares keeps the others waiting until it has split the run.
    if (!share || !journal->has_whole_run()) {
      gate.reset();
    }
  }

  void sync() { journal.value().sync(); }

  /// The record takes the event as stored, so that it is always what a replay would give.
  void add(record::Event event) {
    const std::string json = record::encode(event);
    record::make_as_stored(event);
    record.apply_event(std::move(event));
    journal.value().append(json);
  }

  void protect_foreign_manifest() const {
    if (record.launches().empty() && !record.split() && fs::exists(directory.manifest()) &&
        read_file(directory.manifest()) != launch.manifest_text) {
      throw SetupError(fmt::format("a run would replace {}; choose another --output",
                                   directory.manifest().string()));
    }
  }

  void add_launch() {
    record::Launched event{seconds_since_epoch(), launch.name, {}, launch.provenance};
    if (share) {
      event.provenance["share"] = share->name();
    }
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
    if (known != nullptr && is_command(job.settings) && known->inputs != identity.inputs) {
      record::set_all_aside(directory, *known);
    }
    if (!identity.changes.empty()) {
      files.keep(job.id, *known->result);
    }
    if (!identity.changes.empty() ||
        (known != nullptr && known->has_superseded && known->inputs != identity.inputs)) {
      moved.insert(job.id);
    }
    record::Event event = record::JobDefined{job.id,
                                             job.name,
                                             base->second,
                                             job.settings.own(),
                                             identity.inputs,
                                             identity.sampled_inputs,
                                             identity.trained_on_test};
    if (known == nullptr ||
        record::encode(event) !=
            record::encode(record::JobDefined{job.id, known->job.name, known->base,
                                              known->job.settings.own(), known->inputs,
                                              known->sampled_inputs, known->trained_on_test})) {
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

  /// A command may read whatever the jobs before it have left, so it runs again after any of them.
  bool follows_newer_work(const record::JobRecord& job) const {
    return is_command(job.job.settings) && job.result &&
           std::ranges::any_of(job.job.settings.texts("after"), [&](const std::string& name) {
             const auto found = latest_ends.find(name);
             return found != latest_ends.end() && found->second > job.result->end_time;
           });
  }

  void arrange_command(const record::JobRecord& job, bool is_to_run) {
    const bool starts_afresh = launch.rerun && record::is_asked_again(record, launch, job);
    if (!is_to_run || starts_afresh) {
      record::bring_result_back(directory, job);
    }
    if (starts_afresh && !job.is_finished()) {
      record::set_all_aside(directory, job);
    }
  }

  void list(const std::vector<Job>& jobs) {
    record::Listed listed;
    std::ranges::transform(jobs, std::back_inserter(listed.jobs), &Job::id);
    if (listed.jobs != record.listed()) {
      add(std::move(listed));
    }
  }

  void arrange_files(const std::vector<Job>& jobs) {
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
  }

  /// Records the jobs of every share, so that those which have yet to start show as they are.
  void open_split(const std::vector<Job>& jobs, const std::string& listing,
                  const std::function<std::vector<int>()>& divide) {
    protect_foreign_manifest();
    std::ranges::for_each(jobs, [&](const Job& job) { define(job); });
    const std::optional<record::Split> last = record.split();
    list(jobs);
    arrange_files(jobs);
    record::Split split = last && last->listing == listing && record::is_split_for(*last, *share)
                              ? *last
                              : record::Split{0, share->count, share->token, listing, divide()};
    split.serial = record.split_count() + 1;
    add(std::move(split));
    sync();
    journal->move_to_share(share->index);
    gate.reset();
  }

  Backlog queue(const std::vector<Job>& jobs) {
    arrange_files(jobs);
    const Backlog sure = record::find_backlog(record, files, launch, jobs);
    Backlog backlog{.finished = sure.finished, .failed = sure.failed};
    for (size_t index = 0; index < jobs.size(); ++index) {
      const Job& job = jobs[index];
      const record::JobRecord& known = *record.find(job.id);
      bool is_sure = std::ranges::binary_search(sure.jobs, index);
      if (!is_sure && follows_newer_work(known)) {
        is_sure = true;
        --(known.is_finished() ? backlog.finished : backlog.failed);
      }
      double& latest_end = latest_ends[job.name];
      latest_end =
          is_sure || !known.result ? HUGE_VAL : std::max(latest_end, known.result->end_time);
      if (is_command(job.settings)) {
        arrange_command(known, is_sure);
      }
      if (is_sure) {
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
                   std::shared_ptr<record::InputScanner> scanner, std::optional<Share> share) {
  try {
    state_ = std::make_unique<State>(std::move(directory), on_wait, std::move(scanner),
                                     std::move(share));
  } catch (const std::system_error& error) {
    throw SetupError(error.what());
  }
}

RunStore::~RunStore() {
  try {
    state_->journal.value().check();
    if (state_->journal->has_whole_run()) {
      tidy(state_->directory, state_->files);
    }
    sync();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
                                     // Whoever needs to know calls sync() first.
  }
}

const std::optional<Share>& RunStore::share() const {
  return state_->share;
}

std::vector<size_t> RunStore::take_share(const Launch& launch, const std::vector<Job>& jobs,
                                         const std::function<std::vector<int>()>& split) {
  State& state = *state_;
  state.launch = launch;
  std::string ids;
  for (const Job& job : jobs) {
    ids += job.id;
  }
  const std::string listing = stable_hash(ids);
  const auto has_other_inputs = [&](const Job& job) {
    return state.identifier.identify(job).inputs != state.record.find(job.id)->inputs;
  };
  if (state.journal.value().has_whole_run()) {
    state.open_split(jobs, listing, split);
  } else if (const bool has_other_jobs = state.record.split().value().listing != listing;
             has_other_jobs || std::ranges::any_of(jobs, has_other_inputs)) {
    throw SetupError(fmt::format(
        "other shares are running in {}, and they began with other {}. Wait for them, or end them "
        "with `packrun cancel`",
        state.directory.root.string(), has_other_jobs ? "jobs" : "versions of the input files"));
  }
  std::vector<size_t> own;
  for (size_t index = 0; index < jobs.size(); ++index) {
    if (state.record.split()->shares.at(index) == state.share.value().index) {
      own.push_back(index);
    }
  }
  return own;
}

Backlog RunStore::begin(const Launch& launch, const std::vector<Job>& jobs) {
  State& state = *state_;
  state.launch = launch;
  state.protect_foreign_manifest();
  state.add_launch();
  std::unordered_set<std::string> stand_ins;
  for (const Job& job : jobs) {
    state.define(job);
    state.own.insert(job.id);
    if (const record::JobRecord* resolved = state.record.resolved_as(job.id)) {
      stand_ins.insert(resolved->job.id);
    }
  }
  if (!state.share) {
    state.list(jobs);
  }
  Backlog backlog = state.queue(jobs);
  sync();
  const auto is_own = [&](const std::string& id) {
    return !state.share || state.own.contains(id) || stand_ins.contains(id);
  };
  for (const std::string& id :
       record::remove_stale_checkpoints(state.record, state.directory, launch, is_own)) {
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
      known != nullptr && known->is_listed) {
    throw std::logic_error("the job " + job.id + " is part of the launch already");
  }
  state.define(job);
  state.add(record::Appended{{job.id}});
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
  if (const record::JobRecord* job = state.record.resolved_as(placeholder);
      job != nullptr && state.own.contains(placeholder)) {
    // It may win again only in a later round of a Slurm job, for which the options do not count.
    if (job->result && record::is_asked_again(state.record, state.launch, *job)) {
      state.add(record::Requeued{job->job.id});
    }
    state.add(record::Resolved{placeholder, ""});
  }
}

void RunStore::sample_drawn(const std::string& placeholder, const std::string& basis,
                            const Value::List& values) {
  if (state_->record.basis_of(placeholder) != basis) {
    state_->add(record::Drawn{placeholder, basis, values});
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
  if (const record::JobRecord& job = *state_->record.find(id); is_command(job.job.settings)) {
    record::set_result_aside(state_->directory, job);
  }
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
  if (earlier && is_command(job.job.settings)) {
    if (has_failed) {
      record::bring_result_back(state.directory, job);
    } else {
      state.replaced.insert(id);  // its files may differ, whatever its metrics
    }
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
  state_->journal.value().check();
  record::write_live_progress(state_->journal->folder(), progress);
}

void RunStore::sync() {
  state_->sync();
}

void RunStore::write_results() {
  sync();
  const RunDirectory& directory = state_->directory;
  if (!state_->share) {
    record::write_results(state_->record, directory);
  } else if (!has_fresh_results(directory) && !record::find_lock_holder(directory.shares())) {
    const auto gate = record::pass_gate(directory);
    record::write_results_of_shares(directory);
  }
}

void RunStore::finish() {
  State& state = *state_;
  if (!state.share) {
    write_results();
    return;
  }
  sync();
  const RunDirectory& directory = state.directory;
  auto gate = record::pass_gate(directory);
  state.journal->check();
  state.journal.reset();
  if (record::find_lock_holders(directory).empty()) {
    // The last to go leaves a directory like that of a run without shares.
    state.record = {};
    const record::OwnJournal whole(directory, std::nullopt, state.record, {});
    record::write_results(state.record, directory);
    tidy(directory, state.files);
    return;
  }
  // Shares that reach their time limit together need only one writing.
  if (results::read_journal_bytes(directory.results()) != record::journal_bytes(directory)) {
    record::write_results_of_shares(directory);
  }
  gate.reset();
  state.record = record::read_record(directory);
}

}  // namespace packrun
