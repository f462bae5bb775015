#include "runner/record/identifier.h"

#include <algorithm>
#include <ranges>

namespace packrun::record {
namespace {

std::string entry_in(const Fingerprints& entries, const std::string& key) {
  const auto found = entries.find(key);
  return found != entries.end() ? found->second : "";
}

std::string clause_for_rule(const std::string& name) {
  return name == "save.weights" ? "`save.weights: best` decides which weights a row describes"
                                : "a fault has been mended (" + name + ")";
}

}  // namespace

InputsDefined Identifier::identify(const Job& job) {
  static const Identity kNoParent;
  const Value* parent_id = job.settings.find("parent");
  const Identity& parent = parent_id != nullptr ? of(parent_id->as<std::string>()) : kNoParent;
  InputsDefined now = scanner_->scan(job, parent.inputs);
  const auto paths = std::views::values(now.paths);
  Identity identity{.inputs = now.inputs,
                    .paths = &*path_sets_.emplace(paths.begin(), paths.end()).first};
  if (const JobRecord* known = record_->find(job.id)) {
    identity.sampled_inputs =
        known->inputs == now.inputs ? known->sampled_inputs : find_sampled(*known, now, parent);
    const auto is_of_these = [&](const Result& result) {
      return result.inputs == now.inputs || result.inputs == identity.sampled_inputs;
    };
    if (known->is_finished() && !is_of_these(*known->result)) {
      identity.changes = changes_since(*known->result, now, parent);
      if (identity.changes.empty()) {
        identity.changes = {"the inputs have changed"};
      }
      identity.has_earlier_result =
          std::ranges::any_of(known->superseded, is_of_these, &Superseded::result);
    }
  }
  identities_[job.id] = std::move(identity);
  return now;
}

std::string Identifier::find_sampled(const JobRecord& known, const InputsDefined& now,
                                     const Identity& parent) {
  const auto still_holds = [&](const Result& result) {
    const Record::KnownInputs* then = record_->find_inputs(result.inputs);
    return then != nullptr && !then->inputs.is_whole && changes_since(result, now, parent).empty();
  };
  if (known.result && still_holds(*known.result)) {
    return known.result->inputs;
  }
  for (const Superseded& earlier : known.superseded) {
    if (still_holds(earlier.result)) {
      return earlier.result.inputs;
    }
  }
  const Record::KnownInputs* then =
      known.inputs.empty() && checkpointed_.contains(known.job.id)
          ? record_->find_inputs(inputs_of_checkpoint(directory_.checkpoint(known.job.id)))
          : nullptr;
  return then != nullptr && !then->inputs.is_whole &&
                 changes_since(then->inputs, then->time, now, parent).empty()
             ? then->inputs.inputs
             : "";
}

std::set<std::string> Identifier::changes_since(const Result& result, const InputsDefined& now,
                                                const Identity& parent) {
  const Record::KnownInputs* then = record_->find_inputs(result.inputs);
  return then != nullptr
             ? changes_since(then->inputs, record_->launch_at(result.end_time).time, now, parent)
             : std::set<std::string>{};
}

std::set<std::string> Identifier::changes_since(const InputsDefined& then, double time,
                                                const InputsDefined& now, const Identity& parent) {
  std::set<std::string> changes;
  for (const auto& [key, path] : now.paths) {
    const std::string old_hash = entry_in(then.files, key);
    const bool is_named = key.find('+') == std::string::npos;
    if (then.is_whole
            ? old_hash != now.files.at(key)
            : (is_named && old_hash.empty()) || !sampled_.is_unchanged(path, old_hash, time)) {
      changes.insert(path + " has changed");
    }
  }
  for (const auto& [one, other] : {std::pair(&now, &then), std::pair(&then, &now)}) {
    for (const auto& [name, value] : one->rules) {
      if (name != kParentRule && !other->rules.contains(name)) {
        changes.insert(clause_for_rule(name));
      }
    }
  }
  if (then.is_whole ? entry_in(then.rules, kParentRule) != parent.inputs
                    : !SampledInputs::descends_from(then, parent.sampled_inputs) ||
                          (!parent.inputs.empty() && parent.sampled_inputs.empty())) {
    changes.insert(parent.changes.begin(), parent.changes.end());
    if (parent.changes.empty()) {
      changes.insert("a parent's inputs have changed");
    }
  }
  return changes;
}

}  // namespace packrun::record
