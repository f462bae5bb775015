#include <iostream>

#include "runner/cli/command.h"
#include "runner/cli/json_output.h"
#include "runner/cli/messages.h"
#include "runner/coordinator/checked_manifest.h"

namespace packrun::cli {
namespace {

struct ValidateOptions {
  std::string manifest;
  std::vector<std::string> overrides;
  bool json = false;
};

ExitStatus execute(const ValidateOptions& options) {
  Examiner examiner;
  const Manifest manifest = check_manifest(options.manifest, options.overrides, examiner).manifest;
  const bool is_valid = print_diagnostics(manifest.diagnostics);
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
    print_json({{"valid", is_valid}, {"jobs", manifest.jobs.size()}, {"diagnostics", diagnostics}});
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
      {"--json", &options->json, "Print the findings as JSON"},
  };
  std::vector<Example> examples{
      {"study.yaml", "List every fault with its line"},
  };
  return {"validate", "Check a manifest, its data and its models; needs no GPU", std::move(list),
          std::move(examples), [options] { return execute(*options); }};
}

}  // namespace packrun::cli
