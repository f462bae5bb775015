// The MPI that packrun was built with. None of this initialises it.
#pragma once

#include <string>

namespace packrun {

/// Such as "Open MPI v4.1.4".
std::string mpi_version();

bool is_open_mpi();

/// The launcher that belongs to it.
std::string own_mpirun();

}  // namespace packrun
