#include <iostream>

#include "runner/cli/command.h"
#include "runner/cli/earlier_run.h"
#include "runner/cli/json_output.h"
#include "runner/cli/messages.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/units.h"
#include "runner/validation/checked_manifest.h"

namespace packrun::cli {
namespace {

struct ValidateOptions {
  std::string manifest;
  std::vector<std::string> overrides;
  Output output;
  bool json = false;
};

ExitStatus execute(const ValidateOptions& options) {
  ValidationClient client;
  const CheckedManifest checked =
      check_manifest(options.manifest, options.overrides, client, Purpose::validation);
  const Manifest& manifest = checked.manifest;
  const bool is_valid = print_diagnostics(manifest.diagnostics);
  const std::vector<std::string> changes =
      is_valid ? mention_earlier_run(checked, options.output) : std::vector<std::string>();
  if (is_valid && !checked.why_untried.empty()) {
    std::cerr << "note: only the run can try the jobs on their data, since " +
                     printable(checked.why_untried) + '\n';
  }
  if (options.json) {
    Json diagnostics = Json::array();
    for (const Diagnostic& diagnostic : manifest.diagnostics) {
      diagnostics.push_back(
          {{"severity", diagnostic.severity == Severity::error ? "error" : "warning"},
           {"file", diagnostic.location.file},
           {"line", diagnostic.location.line},
           {"column", diagnostic.location.column},
           {"message", diagnostic.message},
           {"suggestion", diagnostic.suggestion}});
    }
    Json report{{"valid", is_valid}, {"jobs", manifest.jobs.size()}, {"diagnostics", diagnostics}};
    if (!changes.empty()) {
      report["changes"] = changes;
    }
    if (!checked.why_untried.empty()) {
      report["untried"] = checked.why_untried;
    }
    print_json(report);
  } else if (is_valid) {
    std::cout << options.manifest << " is valid: " << counted(manifest.jobs.size(), "job") << '\n';
  }
  return is_valid ? ExitStatus::finished : ExitStatus::bad_input;
}

}  // namespace

Command validate_command() {
  const auto options = std::make_shared<ValidateOptions>();
  std::vector<Option> list{
      manifest_argument(&options->manifest),
      overrides_argument(&options->overrides),
      {"--output DIR", &options->output, "The run directory to compare with; runs/NAME by default"},
      {"--json", &options->json, "Print the findings as JSON"},
  };
  std::vector<Example> examples{
      {"study.yaml", "List every fault with its line"},
  };
  return {"validate", "Check a manifest, its data and its models; needs no GPU", std::move(list),
          std::move(examples), [options] { return execute(*options); }};
}

}  // namespace packrun::cli
