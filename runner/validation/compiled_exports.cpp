#include "runner/validation/compiled_exports.h"

#include <optional>

#include "runner/job/setting_views.h"
#include "runner/node/code_copies.h"
#include "runner/support/errors.h"

namespace packrun {
namespace {

/// One that insists, if there is any.
std::optional<size_t> job_to_compile(const CheckedManifest& checked) {
  std::optional<size_t> found;
  for (size_t index = 0; index < checked.manifest.jobs.size(); ++index) {
    const Job& job = checked.manifest.jobs[index];
    if (!checked.index->would_compile(job)) {
      continue;
    }
    if (!compiles_if_it_pays(job.settings)) {
      return index;
    }
    found = checked.needs[index].on_gpu ? found.value_or(index) : found;
  }
  return found;
}

}  // namespace

void find_python_for_exports(CheckedManifest& checked, ValidationClient& client) {
  const std::optional<size_t> job = users_code() ? std::nullopt : job_to_compile(checked);
  if (!job) {
    return;
  }
  Manifest& manifest = checked.manifest;
  const bool is_optional = compiles_if_it_pays(manifest.jobs[*job].settings);
  if (is_optional && client.describe_host().gpus.empty()) {
    return;
  }
  try {
    client.use_python({.copies = temporary_code_folder({})});
    client.describe_host();
  } catch (const SetupError& error) {
    client.leave_python();
    manifest.diagnostics.push_back(
        {is_optional ? Severity::warning : Severity::error, manifest.locate(*job, "compile"),
         std::string(is_optional ? "the export would run faster compiled, but "
                                 : "the export cannot be compiled, since ") +
             error.what(),
         "`compile: never` needs no Python"});
  }
}

}  // namespace packrun
