#include "runner/results/query/overview.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <tuple>

#include "runner/results/job_columns.h"
#include "runner/results/query/partition.h"
#include "runner/results/query/ranking.h"

namespace packrun::results {
namespace {

constexpr size_t kJobsNamedPerCause = 3;
constexpr size_t kMostCauses = 10;

enum class Variety { constant, one_value_or_none, several_values };

Variety variety_of(const Column& column, size_t rows) {
  const Cell* first = nullptr;
  bool has_gaps = false;
  for (size_t row = 0; row < rows; ++row) {
    if (is_missing(column[row])) {
      has_gaps = true;
    } else if (first == nullptr) {
      first = &column[row];
    } else if (&column[row] != first && column[row] != *first) {
      return Variety::several_values;
    }
  }
  return first != nullptr && has_gaps ? Variety::one_value_or_none : Variety::constant;
}

bool follows_from(const Table& jobs, const Column& column, const Column& cause) {
  Partition partition(jobs.rows());
  partition.split_by(cause);
  return !partition.is_split_by(column);
}

/// Whether a key of the dataset says nothing that the dataset's name does not.
bool follows_from_dataset(const Table& jobs, const Column& column) {
  const Column* dataset = jobs.find("dataset");
  return dataset != nullptr && column.name().starts_with("dataset.") &&
         follows_from(jobs, column, *dataset);
}

std::vector<Note> error_notes(const Table& jobs) {
  const std::vector<Cause> causes = error_causes(jobs);
  std::vector<Note> notes;
  for (const auto& [rows, varies] : causes) {
    if (notes.size() == kMostCauses) {
      notes.push_back(
          {fmt::format("Causes of errors that are not shown: {}. The column `error` has all.",
                       causes.size() - kMostCauses)});
      break;
    }
    std::vector<std::string> labels;
    for (size_t index = 0; index < std::min(rows.size(), kJobsNamedPerCause); ++index) {
      labels.push_back(fmt::format("{} ({})", cell_text(jobs.at("name")[rows[index]]),
                                   cell_text(jobs.at("id")[rows[index]])));
    }
    const size_t unnamed = rows.size() - labels.size();
    notes.push_back(
        {fmt::format("{} {}{}{}:",
                     text_in(jobs.at("state")[rows.front()]) == "skipped" ? "Skipped" : "Error in",
                     fmt::join(labels, ", "),
                     unnamed > 0 ? fmt::format(" and {} more", unnamed) : "",
                     varies ? ", such as" : ""),
         cell_text(jobs.at("error")[rows.front()])});
  }
  return notes;
}

/// First what is the same in every row, then metrics, and what tells jobs apart last.
std::vector<std::string> expendable_columns(const Table& jobs, const Table& shown) {
  std::vector<std::string> names;
  for (const char* name : {"name", "state"}) {
    if (variety_of(jobs.at(name), jobs.rows()) == Variety::constant) {
      names.emplace_back(name);
    }
  }
  std::ranges::copy(expendable_metrics(shown), std::back_inserter(names));
  const auto settings = static_cast<ptrdiff_t>(names.size());
  for (const Column& column : shown.columns()) {
    if (role_of(column) == Role::setting || column.name() == "task" || column.name() == "run") {
      names.push_back(column.name());
    }
  }
  std::stable_partition(names.begin() + settings, names.end(), [&](const std::string& name) {
    return follows_from(jobs, jobs.at(name), jobs.at("name"));
  });
  return names;
}

}  // namespace

std::vector<std::string> varying_settings(const Table& jobs) {
  std::vector<const Column*> varying;
  std::vector<const Column*> optional;
  for (const Column& column : jobs.columns()) {
    if (role_of(column) != Role::setting && column.name() != "task") {
      continue;
    }
    const Variety variety = variety_of(column, jobs.rows());
    // A parent's id is shown only where its settings do not identify it, and likewise a command.
    if (variety == Variety::one_value_or_none || column.name() == "parent" ||
        column.name() == "command" || column.name().starts_with("winner.")) {
      optional.push_back(&column);
    } else if (variety == Variety::several_values && !follows_from_dataset(jobs, column)) {
      varying.push_back(&column);
    }
  }
  if (!optional.empty()) {
    Partition partition(jobs.rows());
    partition.split_by(jobs.at("name"));
    std::ranges::for_each(varying, [&](const Column* column) { partition.split_by(*column); });
    for (const Column* column : optional) {
      if (partition.is_split_by(*column)) {
        partition.split_by(*column);
        varying.push_back(column);
      }
    }
  }
  std::vector<std::string> names = ordered_job_columns(jobs);
  std::erase_if(names,
                [&](const auto& name) { return std::ranges::count(varying, &jobs.at(name)) == 0; });
  return names;
}

std::vector<Cause> error_causes(const Table& jobs) {
  const Column& column = jobs.at("error");
  std::vector<std::string> errors(jobs.rows());
  for (size_t row = 0; row < jobs.rows(); ++row) {
    errors[row] = text_in(column[row]);
  }
  return group_by_cause(errors);
}

DisplayTable overview(const Table& jobs, const std::vector<std::string>& also) {
  std::set<std::string> wanted(also.begin(), also.end());
  const auto want = [&](const std::vector<std::string>& names) {
    wanted.insert(names.begin(), names.end());
  };
  want(varying_settings(jobs));
  want(metric_columns(jobs));
  wanted.insert(kTrainedOnTest);
  if (const Column* runs = jobs.find("run");
      runs != nullptr && variety_of(*runs, jobs.rows()) != Variety::constant) {
    wanted.insert("run");
  }
  const Column& inputs = jobs.at("inputs");
  if (variety_of(inputs, jobs.rows()) == Variety::several_values &&
      !follows_from(jobs, inputs, jobs.at("id"))) {
    wanted.insert("inputs");
  }
  DisplayTable report{.rounded = {"seconds"}, .notes = error_notes(jobs)};
  std::vector<std::string> shown{"name", "state"};
  for (const std::string& name : ordered_job_columns(jobs)) {
    if (wanted.contains(name) && name != "name" && name != "state") {
      shown.push_back(name);
    }
    if (role_of(jobs.at(name)) == Role::metric) {
      report.rounded.insert(name);
    }
  }
  report.table = jobs.select(jobs.row_indices(), shown);
  report.expendable = expendable_columns(jobs, report.table);
  std::erase_if(report.expendable,
                [&](const auto& name) { return std::ranges::count(also, name) > 0; });
  return report;
}

std::vector<std::string> expendable_metrics(const Table& jobs) {
  std::vector<std::string> metrics = metric_columns(jobs);
  std::erase(metrics, telling_metric(jobs, {"val_", "test_", "train_", ""}).value_or(""));
  std::ranges::stable_sort(metrics, {}, [](const std::string& name) {
    return std::tuple(!name.starts_with("train_"), !name.ends_with("_loss"),
                      !name.starts_with("test_"));
  });
  return metrics;
}

}  // namespace packrun::results
