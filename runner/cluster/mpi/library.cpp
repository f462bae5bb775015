#include "runner/cluster/mpi/library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "runner/support/errors.h"
#include "runner/support/files.h"

namespace packrun {
namespace {

MpiLibrary* load_mpi_module() {
  const std::filesystem::path file = installation_prefix() / "lib/libpackrun-mpi.so";
  if (!exists(file)) {
    throw SetupError(
        "several ranks need MPI, and this packrun was built where there was none. Load your site's "
        "MPI or install one (on Debian, libopenmpi-dev), and build packrun again");
  }
  // Global, since Open MPI's own modules look for its symbols there.
  void* handle = ::dlopen(file.c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (handle == nullptr) {
    throw SetupError(fmt::format(
        "several ranks need {}, which packrun was built with, and it cannot be loaded ({}). Load "
        "that MPI's module or add its libraries to LD_LIBRARY_PATH, or build packrun on this MPI",
        PACKRUN_MPI_NAME, ::dlerror()));
  }
  return reinterpret_cast<MpiLibrary* (*)()>(::dlsym(handle, "packrun_mpi_library"))();
}

}  // namespace

MpiLibrary& mpi_library() {
  static MpiLibrary* const library = load_mpi_module();
  return *library;
}

}  // namespace packrun
