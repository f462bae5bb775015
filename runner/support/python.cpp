#include "runner/support/python.h"

#include "runner/support/environment.h"
#include "runner/support/files.h"

namespace packrun {

std::string python_interpreter() {
  const std::string chosen = text_variable("PACKRUN_PYTHON");
  return chosen.empty() ? PACKRUN_BUILD_PYTHON : chosen;
}

std::vector<std::string> python_command(const std::string& module) {
  // The package's folder takes the place of the current one, whose files could hide any module.
  constexpr const char* kStart =
      "import sys; sys.path[:] = [sys.argv.pop(1), *filter(None, sys.path)]; import runpy; "
      "runpy.run_module(sys.argv.pop(1), run_name='__main__')";
  return {python_interpreter(), "-c", kStart, installation_prefix() / "share/packrun/python",
          module};
}

}  // namespace packrun
