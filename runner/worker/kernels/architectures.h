// Which GPUs a build's kernels can run on.
#pragma once

#include <cstdlib>
#include <sstream>
#include <string>

namespace packrun::kernels {

/// Why they cannot run on a GPU of that `capability`, such as 86; empty if they can.
/// `architectures` is CMake's list, with spaces, and versions are as CUDA numbers them.
///
/// Machine code serves its own major version, from its minor one on. PTX serves every later GPU,
/// but only a driver at least as new as the toolkit can compile it.
inline std::string why_no_kernels(const std::string& architectures, int capability,
                                  int driver_version, int toolkit_version) {
  std::istringstream list(architectures);
  bool has_ptx = false;
  for (std::string word; list >> word;) {
    const auto built = static_cast<int>(std::strtol(word.c_str(), nullptr, 10));
    const bool is_served = built <= capability;
    if (built == 0 || (is_served && built / 10 == capability / 10 && !word.ends_with("-virtual"))) {
      return "";  // 0 is for such as `native`, of which nothing is known
    }
    has_ptx = has_ptx || (is_served && !word.ends_with("-real"));
  }
  if (architectures.empty() || (has_ptx && driver_version >= toolkit_version)) {
    return "";
  }
  const std::string number = std::to_string(capability);
  if (capability < 70) {
    return "it has the architecture " + number + ", and packrun needs Volta (70) or later";
  }
  return "this build has no code for its architecture, " + number +
         (has_ptx ? ", and the driver is too old to compile some; update that, or build"
                  : "; build") +
         " with CUDAARCHS=" + number + " and a CUDA toolkit that knows it";
}

}  // namespace packrun::kernels
