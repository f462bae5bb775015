#include "runner/cluster/host_setup.h"

#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <sstream>

#include "runner/support/files.h"
#include "runner/support/subprocess.h"
#include "runner/support/text/printable.h"
#include "runner/support/text/shell.h"

namespace packrun {
namespace {

Variables variables_in(const FileDescriptor& listing) {
  Variables variables;
  std::istringstream entries(read_file(path_of(listing)));
  for (std::string entry; std::getline(entries, entry, '\0');) {
    const size_t equals = entry.find('=');
    variables[entry.substr(0, equals)] = entry.substr(equals + 1);
  }
  for (const char* own : {"_", "OLDPWD", "PWD", "SHLVL"}) {
    variables.erase(own);
  }
  return variables;
}

}  // namespace

HostSetUp run_setup(const SetUpHost& order) try {
  const FileDescriptor before = memory_file();
  const FileDescriptor after = memory_file();
  const FileDescriptor failure = memory_file();
  // The user's lines keep the low descriptors for themselves.
  const std::string script = fmt::format(
      "exec 103>&3 104>&4 105>&5 3>&- 4>&- 5>&-; /usr/bin/env -0 >&103; set -e; "
      "trap 'printf %s \"$BASH_COMMAND\" >&105' ERR; cd {}\n{}\n\n/usr/bin/env -0 >&104",
      quote_for_shell(order.folder), order.script);
  // A line may start mpirun or srun, which would take these for their own.
  Subprocess bash(
      {.command = {"bash", "-c", script, "setup"},
       .environment = variables_without({"OMPI_COMM_", "PMI_", "PMIX_"}),
       .descriptors = {STDERR_FILENO, STDERR_FILENO, before.get(), after.get(), failure.get()},
       .searches_path = true});
  while (!bash.wait(std::chrono::seconds(1))) {
  }
  if (const Subprocess::Ending& ending = bash.stop(); !ending.has_succeeded) {
    const std::string command = read_file(path_of(failure));
    return {
        printable(fmt::format("`setup` failed on {}: {} {}", host_name(),
                              command.empty() ? "bash" : '`' + command + '`', ending.description))};
  }
  const Variables old = variables_in(before);
  HostSetUp changes{.exported = variables_in(after)};
  if (changes.exported.empty()) {
    return changes;  // a line has left the script early
  }
  for (const auto& [name, value] : old) {
    if (const auto now = changes.exported.find(name); now == changes.exported.end()) {
      changes.unset.push_back(name);
    } else if (now->second == value) {
      changes.exported.erase(now);
    }
  }
  return changes;
} catch (const std::exception& error) {
  return {fmt::format("`setup` cannot run on {}: {}", host_name(), error.what())};
}

void adopt_environment(const HostSetUp& changes) {
  for (const auto& [name, value] : changes.exported) {
    ::setenv(name.c_str(), value.c_str(), /*replace=*/1);
  }
  for (const std::string& name : changes.unset) {
    ::unsetenv(name.c_str());
  }
}

}  // namespace packrun
