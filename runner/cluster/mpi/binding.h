#pragma once

namespace packrun {

/// Unasked, Open MPI's mpirun ties a rank, and so all its workers, to one core or socket. This
/// gives the rank the launcher's own cores, which the ranks of a host then divide. A binding that
/// the user asked for stays. Call it before any worker or thread starts.
void undo_default_binding();

}  // namespace packrun
