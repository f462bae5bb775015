#include "runner/cluster/mpi/launch.h"

#include <fmt/format.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <system_error>

#include "runner/cluster/mpi/library.h"
#include "runner/support/environment.h"
#include "runner/support/errors.h"
#include "runner/support/files.h"

namespace packrun {
namespace {

int number_in(const char* variable) {
  return static_cast<int>(number_variable(variable));
}

/// The shell of `srun --pty -n 4 bash` has the variables of a step of four, but only it lives on.
/// Steps that are started from such a shell inherit SLURM_PTY_PORT, but their tasks have no
/// terminal. A wrapper script differs from a shell in that it keeps its child in its process group.
bool is_typed_in_srun_shell() {
  const int task = number_in("SLURM_TASK_PID");
  std::string stat;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", task)), stat);
  std::string skipped;
  int group = 0;
  int terminal = 0;
  std::istringstream(stat.substr(stat.rfind(')') + 1)) >> skipped >> skipped >> group >> skipped >>
      terminal;
  return !text_variable("SLURM_PTY_PORT").empty() && terminal != 0 && group != ::getpgrp();
}

/// Of such as "2" or "a100:2".
int gpu_count_in(const char* variable) {
  const std::string text = text_variable(variable);
  return static_cast<int>(std::strtol(&text[text.rfind(':') + 1], nullptr, 10));
}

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

int launched_ranks() {
  // mpirun comes first: inside an allocation its ranks inherit the Slurm step of its daemons.
  if (const int size = number_in("OMPI_COMM_WORLD_SIZE"); size > 0) {
    return size;
  }
  if (std::getenv("SLURM_STEP_ID") != nullptr && is_typed_in_srun_shell()) {
    return 1;
  }
  if (const int size = number_in("PMI_SIZE"); size > 0) {
    return size;
  }
  // Not SLURM_NTASKS, which a batch script has even when it starts one process.
  const int tasks = number_in("SLURM_STEP_NUM_TASKS");
  if (tasks <= 1) {
    return 1;
  }
  if (std::getenv("PMIX_RANK") == nullptr && std::getenv("PMI_RANK") == nullptr) {
    refuse_separate_ranks(tasks);
  }
  return tasks;
}

void refuse_separate_ranks(int launched) {
  throw SetupError(fmt::format(
      "{} processes were started, but MPI cannot join them, so each would run every job. "
      "Start them with `srun --mpi=pmix`, or with the mpirun of {}, which packrun was built "
      "with",
      launched, PACKRUN_MPI_NAME));
}

int64_t rank_timeout_seconds() {
  constexpr int64_t kUsual = 30;
  constexpr int64_t kShortest = 3;  // beats come every second
  static const int64_t chosen = number_variable("PACKRUN_RANK_TIMEOUT");
  return chosen > 0 ? std::max(chosen, kShortest) : kUsual;
}

int allocated_gpus() {
  if (const int count = number_in("SLURM_GPUS_ON_NODE"); count > 0) {
    return count;  // from Slurm 21.08
  }
  // A step inherits the list of the batch script's host, which may be another.
  const bool is_step = std::getenv("SLURM_STEP_ID") != nullptr;
  const std::string list = text_variable(is_step ? "SLURM_STEP_GPUS" : "SLURM_JOB_GPUS");
  return list.empty() ? 0 : static_cast<int>(std::ranges::count(list, ',')) + 1;
}

GpuRequest requested_gpus() {
  const int per_task = gpu_count_in("SLURM_GPUS_PER_TASK");
  return {per_task > 0 || gpu_count_in("SLURM_GPUS") > 0 ||
              gpu_count_in("SLURM_GPUS_PER_NODE") > 0 || !text_variable("SLURM_JOB_GPUS").empty(),
          per_task * number_in("SLURM_NTASKS")};
}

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

std::string mpi_version() {
  return mpi_library().version();
}

bool is_open_mpi() {
  return mpi_version().starts_with("Open MPI");
}

std::string own_mpirun() {
  // The library is in PREFIX/lib, or on Debian one folder further down.
  const std::filesystem::path folder =
      std::filesystem::canonical(mpi_library().file()).parent_path();
  for (const auto& prefix : {folder.parent_path(), folder.parent_path().parent_path()}) {
    if (std::string program = prefix / "bin/mpirun"; ::access(program.c_str(), X_OK) == 0) {
      return program;
    }
  }
  return "mpirun";
}

}  // namespace packrun
