#include "runner/cli/command.h"

namespace packrun::cli {

// Each is defined in the file of its name.
Command batch_command();
Command cancel_command();
Command completion_command();
Command doctor_command();
Command explain_command();
Command logs_command();
Command measure_command();
Command merge_command();
Command new_plugin_command();
Command plan_command();
Command plugins_command();
Command profile_command();
Command report_command();
Command results_command();
Command run_command(const std::string& command_line);
Command schema_command();
Command status_command();
Command submit_command();
Command tensorboard_command();
Command validate_command();

std::vector<Command> all_commands(const std::string& command_line) {
  return {
      // Running
      run_command(command_line),
      validate_command(),
      plan_command(),
      submit_command(),
      batch_command(),
      cancel_command(),
      // Watching
      status_command(),
      logs_command(),
      explain_command(),
      // Results
      results_command(),
      report_command(),
      tensorboard_command(),
      merge_command(),
      // Speed
      profile_command(),
      measure_command(),
      // The installation
      doctor_command(),
      plugins_command(),
      new_plugin_command(),
      schema_command(),
      completion_command(),
  };
}

}  // namespace packrun::cli
