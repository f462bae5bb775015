#include <fmt/format.h>

#include <algorithm>
#include <iostream>

#include "runner/cli/command.h"
#include "runner/cli/json_output.h"
#include "runner/record/run_reader.h"
#include "runner/support/text/units.h"
#include "runner/views/explain/explanation.h"

namespace packrun::cli {
namespace {

struct ExplainOptions {
  std::string directory;
  std::optional<std::string> job;  ///< an id, the start of one, or a name
  bool json = false;
};

constexpr size_t kMostJobsShown = 10;

void explain_jobs(const record::Record& record, const std::string& wanted, bool as_json) {
  const views::Explainer explainer(record);
  const std::vector<const record::JobRecord*> jobs = explainer.select(wanted);
  const size_t shown = as_json ? jobs.size() : std::min(jobs.size(), kMostJobsShown);
  std::vector<views::JobExplanation> explanations;
  for (size_t index = 0; index < shown; ++index) {
    // Evenly spread, so that the first and the last of a long sweep are both among them.
    explanations.push_back(
        explainer.explain(*jobs[index * (jobs.size() - 1) / std::max<size_t>(shown - 1, 1)]));
  }
  if (as_json) {
    print_json(list_of(explanations, views::explanation_json));
    return;
  }
  for (const views::JobExplanation& each : explanations) {
    std::cout << (&each == explanations.data() ? "" : "\n") << explanation_text(each, record);
  }
  if (shown < jobs.size()) {
    std::cerr << fmt::format("\nThese are {} of {}. Give an id for another, or --json for all.\n",
                             shown, counted(jobs.size(), "job"));
  }
}

ExitStatus execute(const ExplainOptions& options) {
  const record::RunReader run({options.directory}, record::Detail::everything);
  run.require_launch();
  const record::Record& record = run.record();
  if (options.job) {
    explain_jobs(record, *options.job, options.json);
  } else if (options.json) {
    print_json(views::summary_json(views::summarize(record)));
  } else {
    std::cout << views::summary_text(views::summarize(record));
  }
  return ExitStatus::finished;
}

}  // namespace

Command explain_command() {
  const auto options = std::make_shared<ExplainOptions>();
  std::vector<Option> list{
      {"DIR", &options->directory, "A run directory, finished or not"},
      {"[JOB]", &options->job, "An id, its start, or a name; without it, a summary"},
      {"--json", &options->json, "Print the answer as JSON"},
  };
  std::vector<Example> examples{
      {"runs/study", "Sum up the packing of a run"},
      {"runs/study fit", "Follow the jobs named fit"},
  };
  return {"explain", "Say why a job was packed, left alone or is waiting", std::move(list),
          std::move(examples), [options] { return execute(*options); }};
}

}  // namespace packrun::cli
