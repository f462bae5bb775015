#include "runner/search/placeholders.h"

#include <optional>

#include "runner/manifest/entries/search_spec.h"
#include "runner/record/record.h"

namespace packrun {
namespace {

/// Finds again what an earlier launch has made of the deferred jobs.
class LastResolution {
 public:
  LastResolution(const Manifest& manifest, const record::Record& record)
      : manifest_(manifest), record_(record) {}

  std::map<size_t, Job> jobs() {
    for (const auto& [index, deferred] : selections_.deferred) {
      if (deferred.selection && selections_.all[*deferred.selection].jobs.front() == index) {
        add_selection(*deferred.selection);
      }
      if (deferred.search) {
        add_sample(index, deferred);
      }
    }
    return std::move(made_);
  }

 private:
  /// Null for a deferred job that has not been made.
  const Job* job_at(size_t index) const {
    if (made_.contains(index)) {
      return &made_.at(index);
    }
    return selections_.deferred.contains(index) ? nullptr : &manifest_.jobs[index];
  }

  void add_selection(size_t number) {
    std::set<std::string> ids;
    for (const size_t index : selections_.all[number].jobs) {
      if (const auto* last = record_.resolved_as(selections_.deferred.at(index).placeholder.id)) {
        const std::vector<std::string> winners = last->job.settings.texts("winner.jobs");
        ids.insert(winners.begin(), winners.end());
      }
    }
    for (const size_t index : selections_.all[number].candidates) {
      if (const Job* candidate = job_at(index);
          candidate != nullptr && ids.contains(candidate->id)) {
        winners_[number] = index;
        made_.merge(manifest_.resolve(number, index, *candidate));
        return;
      }
    }
  }

  void add_sample(size_t index, const DeferredJob& deferred) {
    std::optional<size_t> source = deferred.parent;
    if (deferred.selection && winners_.contains(*deferred.selection)) {
      source = winners_.at(*deferred.selection);
    }
    const Job* source_job = source ? job_at(*source) : nullptr;
    if (source_job == nullptr && (deferred.selection || deferred.parent)) {
      return;
    }
    const Search& search = selections_.searches[deferred.search.value()];
    const auto sample = deferred.placeholder.settings.get<int64_t>("search.sample");
    const size_t first = search.samples[static_cast<size_t>(sample)].front();
    const Value::List* values =
        record_.find_draw(record_.basis_of(selections_.deferred.at(first).placeholder.id));
    if (values != nullptr && search.spec->holds(*values)) {
      made_.merge(manifest_.resolve_sample(index, *values, source.value_or(0), source_job));
    }
  }

  const Manifest& manifest_;
  const Selections& selections_ = manifest_.selections;
  const record::Record& record_;
  std::map<size_t, size_t> winners_;  ///< by selection
  std::map<size_t, Job> made_;
};

}  // namespace

bool Placeholders::is_open(size_t index, const Job& job) const {
  const auto deferred = selections_.deferred.find(index);
  return deferred != selections_.deferred.end() && deferred->second.placeholder.id == job.id;
}

void Placeholders::choose(size_t selection, Choice choice, JobSink& sink) {
  std::map<size_t, Job> made = manifest_.resolve(selection, choice.first, sink.job(choice.first));
  choices_[selection] = std::move(choice);
  for (const size_t index : selections_.all[selection].jobs) {
    if (!selections_.deferred.at(index).search) {
      hand_in(index, made, sink);
    }
  }
}

bool Placeholders::has_source(size_t index, const JobSink& sink) const {
  const DeferredJob& job = selections_.deferred.at(index);
  return job.selection ? choices_.contains(*job.selection)
                       : !job.parent || !is_open(*job.parent, sink.job(*job.parent));
}

void Placeholders::draw(size_t index, const Value::List& values, JobSink& sink) {
  const DeferredJob& job = selections_.deferred.at(index);
  const std::optional<size_t> source =
      job.selection ? std::optional(choices_.at(*job.selection).first) : job.parent;
  std::map<size_t, Job> made = manifest_.resolve_sample(index, values, source.value_or(0),
                                                        source ? &sink.job(*source) : nullptr);
  hand_in(index, made, sink);
}

/// With its descendants, so that they show as what they will be.
void Placeholders::hand_in(size_t index, std::map<size_t, Job>& made, JobSink& sink) {
  if (sink.has_ended(index)) {
    return;  // it was skipped, for a job that it is to run after
  }
  const DeferredJob& deferred = selections_.deferred.at(index);
  const auto job = made.find(index);
  if (job == made.end()) {
    const DeferredJob* root = &deferred;
    while (!root->search && !root->selection) {
      root = &selections_.deferred.at(root->parent.value());
    }
    const std::string cause = root->search ? "sample" : "winner";
    const std::string error = manifest_.error_of(index);
    sink.skip(index,
              error.empty() ? "`sweep.exclude` drops it for this " + cause
                            : "for this " + cause + ", " + error,
              /*follows_failure=*/false);
    dropped_.insert(index);
    if (error.empty()) {
      exclude(index);
    }
    return;
  }
  if (const auto spared = spared_.find(job->second.id); spared != spared_.end()) {
    for (const auto& [key, value] : spared->second) {
      job->second.settings.set(key, value);
    }
  }
  std::string reason;
  if (deferred.selection) {
    const Choice& choice = choices_.at(*deferred.selection);
    job->second.settings.set("winner.jobs", {choice.ids});
    job->second.settings.set("winner.score", {choice.score});
    reason = choice.reason;
  }
  sink.resolve(index, std::move(job->second), reason);
  for (const size_t child : deferred.children) {
    if (!selections_.deferred.at(child).search) {
      hand_in(child, made, sink);
    }
  }
}

void Placeholders::exclude(size_t index) {
  excluded_.insert(index);
  for (const size_t child : selections_.deferred.at(index).children) {
    exclude(child);
  }
}

void Placeholders::reopen_the_rest(RunStore& store, const JobSink& sink) {
  spared_.clear();
  for (const auto& [index, deferred] : selections_.deferred) {
    if (is_open(index, sink.job(index))) {
      store.reopen(deferred.placeholder.id);
    }
  }
}

std::map<size_t, Job> jobs_as_last_resolved(const CheckedManifest& checked,
                                            const record::Record& record) {
  std::map<size_t, Job> made = LastResolution(checked.manifest, record).jobs();
  for (const auto& [index, job] : made) {
    if (!checked.index->check(job)) {
      // Until a job of its kind has been inspected, it is taken to read what its example does.
      checked.scanner->learn(job.id, checked.inspections[index]->issues);
    }
  }
  return made;
}

}  // namespace packrun
