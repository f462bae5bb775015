// Prints a line for each manifest that it is given: the ids that a run would list. It checks no
// model and reads no data, so the files that a manifest names may be empty.
#include <iostream>

#include "runner/validation/checked_manifest.h"

int main(int count, char** arguments) {
  using namespace packrun;
  ValidationClient client;
  const auto describe = [&](const std::filesystem::path& plugin, std::optional<double> timeout) {
    return client.describe_plugin(plugin, timeout);
  };
  for (int argument = 1; argument < count; ++argument) {
    const Manifest manifest = load_manifest({arguments[argument], {}, plugin_folders(), describe});
    for (const Diagnostic& diagnostic : manifest.diagnostics) {
      std::cerr << to_string(diagnostic) << '\n';
    }
    for (size_t job = 0; job < manifest.jobs.size(); ++job) {
      const auto deferred = manifest.selections.deferred.find(job);
      const bool is_deferred = deferred != manifest.selections.deferred.end();
      std::cout << (is_deferred ? deferred->second.placeholder : manifest.jobs[job]).id << ' ';
    }
    std::cout << '\n';
  }
}
