#include <iostream>

#include "runner/cli/run_options.h"
#include "runner/cluster/mpi/launch.h"
#include "runner/slurm/allocation.h"
#include "runner/slurm/requeue.h"
#include "runner/slurm/supervisor.h"
#include "runner/support/errors.h"
#include "runner/support/files.h"
#include "runner/support/text/shell.h"

namespace packrun::cli {
namespace {

ExitStatus execute(const RunOptions& options) {
  if (!slurm::current_job()) {
    throw SetupError(
        "`packrun batch` belongs in a script that sbatch runs. Elsewhere, use `packrun run`");
  }
  if (launched_ranks() > 1) {
    throw SetupError(
        "`packrun batch` starts the ranks itself. Under your own launcher, use `packrun run "
        "--requeue`");
  }
  options.parsed_share();
  auto [command, environment] = slurm::step_command();
  const Words arguments = arguments_for(options);
  command.insert(command.end(), {this_program(), "run", "--requeue"});
  command.insert(command.end(), arguments.begin(), arguments.end());
  std::cerr << "Round " + std::to_string(slurm::restart_count() + 1) + ": " +
                   shell_command(command) + '\n';
  if (command.front() != this_program()) {
    command.insert(command.begin(), "env");  // since a chosen launcher may start with NAME=VALUE
  }
  return static_cast<ExitStatus>(slurm::supervise(
      command, std::move(environment), options.max_rounds.value_or(slurm::kUsualMostRounds)));
}

}  // namespace

Command batch_command() {
  const auto options = std::make_shared<RunOptions>();
  std::vector<Example> examples{
      {"study.yaml", "The last line of an sbatch script, after `exec`"},
  };
  return {"batch", "In an sbatch script: run on the whole allocation, requeueing until done",
          options->options(), std::move(examples), [options] { return execute(*options); }};
}

}  // namespace packrun::cli
