#include "runner/validation/installed_samplers.h"

#include <fmt/format.h>

#include <set>

#include "runner/manifest/entries/search_spec.h"
#include "runner/support/errors.h"
#include "runner/support/files.h"
#include "runner/support/python.h"
#include "runner/support/subprocess.h"
#include "runner/support/text/shell.h"

namespace packrun {
namespace {

constexpr std::chrono::seconds kMostPythonStartTime{120};

/// Between spaces. Throws SetupError if Python does not run.
std::string missing_packages(const std::string& sampler) {
  const FileDescriptor output = memory_file();
  const FileDescriptor errors = memory_file();
  Words command = python_command("packrun._sampler");
  command.push_back(sampler);
  Subprocess python({.command = command,
                     .environment = variables_without({}),
                     .descriptors = {output.get(), errors.get()},
                     .searches_path = true});
  python.wait(kMostPythonStartTime);
  if (const Subprocess::Ending& ending = python.stop(); !ending.has_succeeded) {
    throw SetupError(
        fmt::format("{} {} {}", command.front(), ending.description, read_file(path_of(errors))));
  }
  return read_file(path_of(output));
}

}  // namespace

void check_samplers(Manifest& manifest) {
  std::set<std::string> checked;
  for (const Search& search : manifest.selections.searches) {
    const std::string& sampler = search.spec->sampler;
    if (!checked.insert(sampler).second) {
      continue;
    }
    const SourceLocation place =
        manifest.locate(search.samples.front().front(), "sweep.search.sampler");
    try {
      if (const std::string missing = missing_packages(sampler); !missing.empty()) {
        manifest.diagnostics.push_back(
            {Severity::error, place,
             fmt::format("the sampler `{}` is Optuna's, and needs Python packages that are not "
                         "installed: {}",
                         sampler, missing),
             fmt::format("run `{} -m pip install {}`, or set PACKRUN_PYTHON to an interpreter that "
                         "has them; `sweep.random` needs none",
                         quote_for_shell(python_interpreter()), missing)});
      }
    } catch (const SetupError& error) {
      manifest.diagnostics.push_back(
          {Severity::error, place, fmt::format("`sweep.search` needs Python: {}", error.what()),
           "set PACKRUN_PYTHON to an interpreter that has Optuna (`pip install optuna`)"});
      return;
    }
  }
}

}  // namespace packrun
