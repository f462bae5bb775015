// The processes below this one. Orphans come to a keeper, so none can leave its tree.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

namespace packrun::keeper {

struct Process {
  pid_t id = 0;
  pid_t parent = 0;
  pid_t session = 0;
  std::string name;
  double cpu_seconds = 0;  ///< with those of the children that it has waited for
};

/// Parents come before their children. Those that have ended are left out.
std::vector<Process> descendants();

/// The memory that it does not share with others through files.
int64_t private_bytes(pid_t process);

/// Returns once none is left.
void kill_descendants();

/// For what a keeper leaves if it is killed itself.
void kill_session(pid_t session);

}  // namespace packrun::keeper
