// Starting packrun's own Python modules in the user's interpreter.
#pragma once

#include <string>
#include <vector>

namespace packrun {

/// Python writes one beside the modules that it imports, so it is never an input.
inline constexpr const char* kBytecodeFolder = "__pycache__";

/// $PACKRUN_PYTHON, else the one that packrun was installed into or built with, else `python3`.
std::string python_interpreter();

/// The words that run `module`, such as "packrun._worker", as `python -m` would. It comes from this
/// installation, whatever the interpreter has. The program may need to be looked for on PATH.
std::vector<std::string> python_command(const std::string& module);

}  // namespace packrun
