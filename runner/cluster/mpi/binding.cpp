#include "runner/cluster/mpi/binding.h"

#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <sstream>
#include <system_error>

#include "runner/support/environment.h"
#include "runner/support/files.h"

namespace packrun {
namespace {

std::string about_process(pid_t process, const char* file) {
  return read_file(fmt::format("/proc/{}/{}", process, file));
}

/// Past any scripts that it started this rank through.
pid_t find_launcher() {
  pid_t process = ::getppid();
  while (about_process(process, "environ").find("OMPI_COMM_WORLD_RANK=") != std::string::npos) {
    const std::string stat = about_process(process, "stat");
    std::string state;
    std::istringstream(stat.substr(stat.rfind(')') + 1)) >> state >> process;
  }
  return process;
}

/// Open MPI 4 passes its options on as variables. Of 5, there is only the command line.
bool was_asked_to_bind(pid_t launcher) {
  std::string options = about_process(launcher, "cmdline");
  for (const char* prefix : {"OMPI_MCA_", "PRTE_MCA_"}) {
    for (const auto& [name, value] : variables_starting(prefix)) {
      options += fmt::format(" {}={}", name, value);
    }
  }
  std::ranges::transform(options, options.begin(),
                         [](unsigned char c) { return c == '_' ? '-' : std::tolower(c); });
  constexpr std::array kSigns{"bind-to",   "binding-policy", "cpu-list", "cpu-set", "numactl",
                              "rank-file", "rankfile",       "taskset",  ":pe=",    "pe-list="};
  return std::ranges::any_of(
      kSigns, [&](const char* sign) { return options.find(sign) != std::string::npos; });
}

}  // namespace

void undo_default_binding() {
  if (text_variable("OMPI_COMM_WORLD_RANK").empty()) {
    return;
  }
  try {
    const pid_t launcher = find_launcher();
    cpu_set_t cores;
    if (!was_asked_to_bind(launcher) && ::sched_getaffinity(launcher, sizeof cores, &cores) == 0) {
      ::sched_setaffinity(0, sizeof cores, &cores);
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // The launcher is out of sight, as from a container. The run says how many cores it has.
  }
}

}  // namespace packrun
