#include "runner/results/query/merge.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "runner/results/job_columns.h"
#include "runner/results/query/partition.h"

namespace packrun::results {
namespace {

using Rows = std::vector<size_t>;

/// Names a job among those of several runs.
std::string key_of(std::string_view id, std::string_view inputs) {
  return std::string(id) + '-' + std::string(inputs);
}

size_t progress_of(const Cell& state) {
  constexpr std::array<std::string_view, 5> kUnfinished{"pending", "skipped", "running", "failed",
                                                        "stopped"};
  return std::ranges::find(kUnfinished, text_in(state)) - kUnfinished.begin();
}

/// Names a result in every copy of its run, also one that spells its inputs as packrun 0.1.0 did.
/// Empty for a row that has not ended.
std::string ending_of(const Table& jobs, size_t row) {
  const Column* times = jobs.find("end_time");
  return times == nullptr || is_missing((*times)[row])
             ? ""
             : key_of(text_in(jobs.at("id")[row]), cell_text((*times)[row]));
}

/// The rows of each source's jobs that count.
std::vector<Rows> choose_jobs(const std::vector<Source>& sources) {
  struct Choice {
    size_t source;
    size_t row;
    size_t progress;
    bool is_current;
  };
  std::unordered_map<std::string, Choice> choices;
  std::unordered_set<std::string_view> ended;
  std::unordered_map<std::string, std::string_view> inputs_by_ending;
  for (size_t source = 0; source < sources.size(); ++source) {
    const Table& jobs = sources[source].results.jobs;
    const Column& ids = jobs.at("id");
    const Column& inputs = jobs.at("inputs");
    const Column& states = jobs.at("state");
    const Column& current = jobs.at("current");
    for (size_t row = 0; row < jobs.rows(); ++row) {
      const Choice choice{source, row, progress_of(states[row]), current[row] == Cell{true}};
      // A job that has not run to an end has read no inputs, so it may be any job of that id.
      std::string_view read = text_in(states[row]) == "skipped" ? "" : text_in(inputs[row]);
      if (const std::string ending = ending_of(jobs, row); !ending.empty()) {
        read = inputs_by_ending.try_emplace(ending, read).first->second;
      }
      Choice& best = choices.try_emplace(key_of(text_in(ids[row]), read), choice).first->second;
      best =
          std::tie(choice.progress, choice.is_current) >= std::tie(best.progress, best.is_current)
              ? choice
              : best;
      if (!read.empty()) {
        ended.insert(text_in(ids[row]));
      }
    }
  }
  std::vector<Rows> chosen(sources.size());
  for (const auto& [key, choice] : choices) {
    const Table& jobs = sources[choice.source].results.jobs;
    if (!key.ends_with('-') || !ended.contains(text_in(jobs.at("id")[choice.row]))) {
      chosen[choice.source].push_back(choice.row);
    }
  }
  std::ranges::for_each(chosen, std::ranges::sort);
  return chosen;
}

/// A source that was merged before keeps its labels.
void label_rows(Table& table, const std::string& label) {
  if (table.find("run") == nullptr) {
    Column& runs = table.column("run", Kind::text);
    for (size_t row = 0; row < table.rows(); ++row) {
      runs.set(row, label);
    }
  }
}

/// Appends the history or the decisions of the chosen jobs, each row with its job's inputs.
void append_rows_of_jobs(Table& to, Table from, const Table& jobs, const Rows& chosen) {
  if (from.find("job") == nullptr) {
    return;
  }
  const std::vector<int64_t> owners = job_rows(from, jobs);
  const Column& inputs = jobs.at("inputs");
  Column& digests = from.column("inputs", Kind::text);
  Rows kept;
  for (size_t row = 0; row < from.rows(); ++row) {
    if (const auto job = static_cast<size_t>(owners[row]);
        owners[row] >= 0 && std::ranges::binary_search(chosen, job)) {
      digests.set(row, inputs[job]);
      kept.push_back(row);
    }
  }
  to.append(from, kept);
}

Table without_repeats(const Table& table) {
  Partition partition(table.rows());
  for (const Column& column : table.columns()) {
    partition.split_by(column);
  }
  return table.select(partition.first_rows());
}

void append_provenance(Results& merged, Source& source) {
  Results& results = source.results;
  if (results.runs.rows() == 0) {
    const size_t row = results.runs.add_rows();
    results.runs.column("run").set(row, source.label);
    results.runs.column("name").set(row, results.name);
    results.runs.column("manifest").set(row, results.manifest_text);
  }
  merged.runs.append(results.runs, results.runs.row_indices());
  label_rows(results.launches, source.label);
  merged.launches.append(results.launches, results.launches.row_indices());
  merged.manifest_text = results.manifest_text;
}

std::string joined_names(const Table& runs) {
  std::set<std::string_view> seen;
  std::string names;
  for (size_t row = 0; row < runs.rows(); ++row) {
    if (const std::string_view name = text_in(runs.at("name")[row]); seen.insert(name).second) {
      names.append(names.empty() ? "" : ", ").append(name);
    }
  }
  return names;
}

/// From any source that has them, since only some runs of a job may have saved its outputs.
void gather_predictions(Results& merged, const std::vector<Source>& sources) {
  std::unordered_map<std::string, SavedOutputs> by_job;
  for (const auto& [label, results] : sources) {
    const Column& ids = results.jobs.at("id");
    const Column& inputs = results.jobs.at("inputs");
    for (size_t row = 0; !results.predictions.empty() && row < results.jobs.rows(); ++row) {
      const std::string key = key_of(text_in(ids[row]), text_in(inputs[row]));
      for (const std::string& name : {cell_text(ids[row]), key}) {
        if (const auto saved = results.predictions.find(name); saved != results.predictions.end()) {
          by_job[key] = saved->second;
        }
      }
    }
  }
  const Column& ids = merged.jobs.at("id");
  const Column& inputs = merged.jobs.at("inputs");
  std::unordered_map<std::string_view, int> uses;
  const Rows rows = by_job.empty() ? Rows{} : merged.jobs.row_indices();
  for (const size_t row : rows) {
    ++uses[text_in(ids[row])];
  }
  for (const size_t row : rows) {
    const std::string key = key_of(text_in(ids[row]), text_in(inputs[row]));
    if (const auto saved = by_job.find(key); saved != by_job.end()) {
      merged.predictions[uses[text_in(ids[row])] > 1 ? key : cell_text(ids[row])] = saved->second;
    }
  }
}

/// Each result once, with its predictions.
void gather_superseded(Results& merged, std::vector<Source>& sources) {
  merged.superseded = merged.files = {};
  std::set<std::string> seen;
  for (size_t row = 0; row < merged.jobs.rows(); ++row) {
    seen.insert(ending_of(merged.jobs, row));
  }
  for (auto& [label, results] : sources) {
    Rows rows = results.superseded.row_indices();
    std::erase_if(rows, [&table = results.superseded, &seen](size_t row) {
      return !seen.insert(ending_of(table, row)).second;
    });
    for (const size_t row : rows) {
      const std::string name = cell_text(results.superseded.at("stored_as")[row]);
      if (const auto saved = results.predictions.find(name); saved != results.predictions.end()) {
        merged.predictions.insert(*saved);
      }
    }
    if (!rows.empty()) {
      label_rows(results.superseded, label);
      merged.superseded.append(results.superseded, rows);
    }
    merged.files.append(results.files, results.files.row_indices());
  }
  merged.files = without_repeats(merged.files);
}

}  // namespace

std::vector<int64_t> job_rows(const Table& table, const Table& jobs) {
  std::vector<int64_t> rows(table.rows(), -1);
  const Column* owners = table.find("job");
  if (owners == nullptr) {
    return rows;
  }
  // Only merged runs can hold one id twice, and only their tables have this column.
  const Column* digests = table.find("inputs");
  const Column& ids = jobs.at("id");
  const Column& inputs = jobs.at("inputs");
  std::map<std::pair<std::string_view, std::string_view>, int64_t> by_key;
  for (size_t row = 0; row < jobs.rows(); ++row) {
    by_key[{text_in(ids[row]), digests != nullptr ? text_in(inputs[row]) : ""}] =
        static_cast<int64_t>(row);
  }
  for (size_t row = 0; row < table.rows(); ++row) {
    const auto found =
        by_key.find({text_in((*owners)[row]), digests != nullptr ? text_in((*digests)[row]) : ""});
    rows[row] = found != by_key.end() ? found->second : -1;
  }
  return rows;
}

Results merge(std::vector<Source> sources) {
  if (sources.size() == 1) {
    return std::move(sources.front().results);
  }
  const std::vector<Rows> chosen = choose_jobs(sources);
  Results merged{.jobs = empty_job_table()};
  const auto contributors =
      std::ranges::count_if(chosen, [](const Rows& rows) { return !rows.empty(); });
  for (size_t index = 0; index < sources.size(); ++index) {
    Results& results = sources[index].results;
    if (chosen[index].empty()) {
      continue;
    }
    if (contributors == 1) {
      merged = results;
      break;
    }
    label_rows(results.jobs, sources[index].label);
    merged.jobs.append(results.jobs, chosen[index]);
    append_rows_of_jobs(merged.history, std::move(results.history), results.jobs, chosen[index]);
    append_rows_of_jobs(merged.decisions, std::move(results.decisions), results.jobs,
                        chosen[index]);
    append_provenance(merged, sources[index]);
  }
  if (contributors > 1) {
    merged.jobs = merged.jobs.select(merged.jobs.row_indices(), ordered_job_columns(merged.jobs));
    merged.launches = without_repeats(merged.launches);
    merged.runs = without_repeats(merged.runs);
    merged.name = joined_names(merged.runs);
  }
  gather_predictions(merged, sources);
  gather_superseded(merged, sources);
  return merged;
}

}  // namespace packrun::results
