#include "runner/record/tables.h"

#include <algorithm>
#include <deque>
#include <map>

#include "runner/record/journal_mark.h"
#include "runner/record/record.h"
#include "runner/results/job_columns.h"

namespace packrun::record {

namespace fs = std::filesystem;
using results::Cell;
using results::Column;
using results::Kind;
using results::Table;

namespace {

/// Finds columns for keys that come in the same order row after row, without looking them up.
class ColumnSequence {
 public:
  explicit ColumnSequence(Table& table) : table_(&table) {}

  void begin_row(size_t row) {
    row_ = row;
    next_ = 0;
  }

  void set(std::string_view name, const Cell& cell) {
    if (next_ == columns_.size()) {
      columns_.push_back(&table_->column(name));
    } else if (columns_[next_]->name() != name) {
      columns_[next_] = &table_->column(name);
    }
    columns_[next_++]->set(row_, cell);
  }

  /// A command may log a name that `is_taken`.
  template <typename IsTaken>
  void set_metrics(const Metrics& metrics, const IsTaken& is_taken) {
    for (const auto& [name, value] : metrics) {
      if (is_taken(name)) {
        set("logged_" + name, value);
      } else {
        set(name, value);
      }
    }
  }

 private:
  Table* table_;
  std::vector<Column*> columns_;
  size_t row_ = 0;
  size_t next_ = 0;
};

void set_facts(ColumnSequence& row, const JobRecord& record) {
  const Result* result = record.result ? &*record.result : nullptr;
  row.set("id", record.job.id);
  row.set("name", record.job.name);
  row.set("state", std::string(name_of(record.state())));
  row.set("current", record.is_listed);
  row.set("attempts", int64_t{record.shown_attempts()});
  row.set("fused", result != nullptr && result->outcome.fused);
  row.set("captured", result != nullptr && result->outcome.captured);
  row.set("compiled", result != nullptr && result->outcome.compiled);
  row.set("steps_done",
          result != nullptr ? result->outcome.steps_done : record.checkpoint.steps_done);
  row.set("max_co_runners", int64_t{result != nullptr ? result->max_co_runners : 0});
  if (const Attempt* attempt = record.shown_attempt(); attempt != nullptr && attempt->placement) {
    row.set("host", attempt->placement->host);
    row.set("rank", int64_t{attempt->placement->rank});
    row.set("device_used", attempt->placement->device);
    if (attempt->start_time > 0) {
      row.set("start_time", attempt->start_time);
    }
  }
  if (result != nullptr) {
    row.set("error", result->outcome.error);
    if (result->outcome.state == JobState::failed) {
      row.set("failure", result->outcome.failure.empty() ? "error" : result->outcome.failure);
    }
    row.set("seconds", result->outcome.seconds);
    row.set("inputs", result->inputs);
    if (result->end_time > 0) {
      row.set("end_time", result->end_time);
    }
  } else if (record.checkpoint.fraction > 0) {
    row.set("seconds", record.checkpoint.seconds);
  }
}

struct SharedCell {
  std::string_view key;
  Cell cell;
  Column* column = nullptr;  ///< made only once a job has the value
};

/// Sets the base's cells that the job's own settings do not hide. Both are in order of key.
void set_shared(Table& jobs, size_t row, std::vector<SharedCell>& base,
                const Settings::Entries& own) {
  auto hiding = own.begin();
  for (SharedCell& shared : base) {
    while (hiding != own.end() && hiding->first < shared.key) {
      ++hiding;
    }
    if (hiding == own.end() || hiding->first != shared.key) {
      shared.column = shared.column != nullptr ? shared.column : &jobs.column(shared.key);
      shared.column->set(row, shared.cell);
    }
  }
}

Settings without_optimizer(Settings settings) {
  for (const auto& [key, value] : settings.flatten()) {
    if (key.starts_with("optimizer.") || key.starts_with("schedule.")) {
      settings.set(key, {});
    }
  }
  return settings;
}

Table history_table(const std::vector<const JobRecord*>& records) {
  Table history;
  Column& job = history.column("job", Kind::text);
  Column& epoch = history.column("epoch", Kind::integer);
  Column& step = history.column("step", Kind::integer);
  ColumnSequence metrics(history);
  for (const JobRecord* record : records) {
    const Cell id = record->job.id;
    for (const HistoryPoint& point : record->shown_history()) {
      const size_t row = history.add_rows();
      job.set(row, id);
      epoch.set(row, point.epoch);
      step.set(row, point.step);
      metrics.begin_row(row);
      metrics.set_metrics(point.metrics, [](const std::string& name) { return name == "job"; });
    }
  }
  return history;
}

Table decision_table(const std::vector<Decided>& decisions) {
  Table table;
  table.add_rows(decisions.size());
  const auto add_column = [&](std::string_view name, Kind kind, const auto& cell_of) {
    Column& column = table.column(name, kind);
    for (size_t row = 0; row < decisions.size(); ++row) {
      column.set(row, cell_of(decisions[row]));
    }
  };
  const auto field = [](auto member) {
    return [member](const Decided& each) { return each.decision.*member; };
  };
  add_column("time", Kind::real, [](const Decided& each) { return each.time; });
  add_column("job", Kind::text, field(&Decision::job));
  add_column("device", Kind::text, field(&Decision::device));
  add_column("action", Kind::text, field(&Decision::action));
  add_column("predicted_gain", Kind::real, field(&Decision::predicted_gain));
  add_column("measured_gain", Kind::real, field(&Decision::measured_gain));
  add_column("reason", Kind::text, field(&Decision::reason));
  return table;
}

Table launch_table(const Record& record) {
  Table table;
  Column& time = table.column("time", Kind::real);
  Column& seconds = table.column("seconds", Kind::real);
  for (const Launched& launch : record.launches()) {
    const size_t row = table.add_rows();
    time.set(row, launch.time);
    seconds.set(row, record.launch_seconds()[row]);
    for (const auto& [key, text] : launch.provenance) {
      table.column(key).set(row, text);
    }
  }
  return table;
}

Table file_table(const Record& record) {
  Table table;
  Column& digests = table.column("inputs", Kind::text);
  Column& keys = table.column("key", Kind::text);
  Column& paths = table.column("path", Kind::text);
  Column& hashes = table.column("hash", Kind::text);
  for (const auto& [digest, known] : record.all_inputs()) {
    for (const auto& [key, path] : known.inputs.paths) {
      const size_t row = table.add_rows();
      digests.set(row, digest);
      keys.set(row, key);
      paths.set(row, path);
      hashes.set(row, known.inputs.files.at(key));
    }
  }
  return table;
}

Table job_table(const std::vector<const JobRecord*>& records) {
  Table jobs = results::empty_job_table();
  std::map<const Settings::Entries*, std::vector<SharedCell>> bases;
  ColumnSequence columns(jobs);
  std::map<std::string, bool> taken_names{{"step", false}, {"epoch", false}};
  const auto is_taken = [&](const std::string& name) {
    const auto [entry, is_new] = taken_names.try_emplace(name);
    if (is_new) {
      entry->second = results::role_of(name) == results::Role::fact ||
                      (results::role_of(name) == results::Role::setting &&
                       std::ranges::any_of(records, [&](const JobRecord* each) {
                         return each->job.settings.has(name);
                       }));
    }
    return entry->second;
  };
  const bool has_marks = std::ranges::any_of(records, &JobRecord::trained_on_test);
  for (const JobRecord* record : records) {
    const size_t row = jobs.add_rows();
    std::optional<Settings> used;
    if (record->result && record->result->outcome.has_own_optimizer) {
      used = without_optimizer(record->job.settings);
    }
    const Settings& settings = used ? *used : record->job.settings;
    const auto [base, is_new] = bases.try_emplace(settings.base().get());
    if (is_new && settings.base()) {
      for (const auto& [key, value] : *settings.base()) {
        if (!value.is_none()) {
          base->second.push_back({key, results::cell_of(value)});
        }
      }
    }
    set_shared(jobs, row, base->second, settings.own());
    columns.begin_row(row);
    for (const auto& [key, value] : settings.own()) {
      if (!value.is_none()) {
        columns.set(key, results::cell_of(value));
      }
    }
    set_facts(columns, *record);
    if (has_marks) {
      columns.set(results::kTrainedOnTest, record->trained_on_test);
    }
    if (record->result) {
      columns.set_metrics(record->result->outcome.metrics, is_taken);
    }
  }
  Table ordered;
  ordered.add_rows(jobs.rows());
  for (const std::string& name : results::ordered_job_columns(jobs)) {
    ordered.column(name) = std::move(jobs.column(name));
  }
  return ordered;
}

Table superseded_table(const Record& record) {
  std::deque<JobRecord> earlier;
  std::vector<const JobRecord*> rows;
  for (const JobRecord& each : record.all_jobs()) {
    for (const auto& [job, result, attempts] : each.superseded) {
      rows.push_back(&earlier.emplace_back(JobRecord{.job = job,
                                                     .attempts = attempts,
                                                     .result = result,
                                                     .trained_on_test = each.trained_on_test}));
    }
  }
  Table table = job_table(rows);
  Column& names = table.column("stored_as", Kind::text);
  for (size_t row = 0; row < rows.size(); ++row) {
    names.set(row, rows[row]->result.value().stored_name(rows[row]->job.id));
  }
  return table.select(table.row_indices(), results::ordered_job_columns(table));
}

std::map<std::string, results::SavedOutputs> saved_predictions(const Record& record,
                                                               const RunDirectory& directory) {
  std::map<std::string, results::SavedOutputs> predictions;
  for (const JobRecord& each : record.all_jobs()) {
    const std::string& id = each.job.id;
    const auto add = [&](const Result& result, bool is_present) {
      if (!result.saved.predictions || !is_finished(result.outcome.state)) {
        return;
      }
      const std::string name = result.stored_name(id);
      const fs::path kept = directory.superseded().predictions(name);
      const bool is_kept = !is_present || (each.is_requeued && fs::exists(kept));
      predictions[is_present ? id : name] = {.file = is_kept ? kept : directory.predictions(id),
                                             .checksum = result.outcome.checksums.predictions,
                                             .copy = directory.results(),
                                             .names_in_copy = {name, id}};
    };
    if (each.result) {
      add(*each.result, true);
    }
    for (const Superseded& earlier : each.superseded) {
      add(earlier.result, false);
    }
  }
  return predictions;
}

}  // namespace

results::Results tabulate(const Record& record, const RunDirectory& directory) {
  const std::vector<const JobRecord*> shown = record.shown_jobs();
  return {
      .name = record.launches().empty() ? "" : record.launches().back().name,
      .manifest_text = record.manifest_text(),
      .jobs = job_table(shown),
      .superseded = superseded_table(record),
      .history = history_table(shown),
      .decisions = decision_table(record.decisions()),
      .launches = launch_table(record),
      .files = file_table(record),
      .predictions = saved_predictions(record, directory),
  };
}

void write_results(const Record& record, const RunDirectory& directory) {
  results::Results tables = tabulate(record, directory);
  tables.journal_mark = journal_mark(directory);
  tables.journal_bytes = fs::file_size(directory.journal());
  results::write_results_file(directory.results(), tables);
}

results::Results job_tables(const Record& record) {
  return {.jobs = job_table(record.shown_jobs()), .superseded = superseded_table(record)};
}

}  // namespace packrun::record
