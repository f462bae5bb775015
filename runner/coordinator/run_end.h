#pragma once

namespace packrun {

enum class Ending {
  finished,           ///< every job has ended
  interrupted,        ///< SIGINT
  terminated,         ///< SIGTERM
  warned,             ///< SIGUSR1
  deadline,           ///< the seconds that it was allowed were up
  too_many_failures,  ///< Workload::max_failures jobs have failed
};

struct RunEnd {
  Ending ending = Ending::finished;
  /// Whether a job ended, or got a checkpoint further on than any that it had.
  bool made_progress = false;
};

}  // namespace packrun
