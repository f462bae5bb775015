#include "runner/support/python.h"

#include <fstream>

#include "runner/support/environment.h"
#include "runner/support/files.h"

namespace packrun {

std::string python_interpreter() {
  if (std::string chosen = text_variable("PACKRUN_PYTHON"); !chosen.empty()) {
    return chosen;
  }
  // An installer writes its interpreter into this script's first line. The script runs it too, but
  // more slowly, and not if pip wrote a path with a space.
  const std::string script = installation_prefix() / "bin/packrun-python";
  std::string line;
  if (!std::getline(std::ifstream(script), line) || !line.starts_with("#!")) {
    return "python3";
  }
  return line == "#!/bin/sh" ? script : line.substr(2);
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
