#include "runner/cluster/mpi/library.h"

#include <mpi.h>
#include <unistd.h>

#include <array>

namespace packrun {

std::string mpi_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string version = text.data();
  return version.substr(0, version.find_first_of(",\n"));
}

bool is_open_mpi() {
  return mpi_version().starts_with("Open MPI");
}

std::string own_mpirun() {
  return ::access(PACKRUN_MPIRUN, X_OK) == 0 ? PACKRUN_MPIRUN : "mpirun";
}

}  // namespace packrun
