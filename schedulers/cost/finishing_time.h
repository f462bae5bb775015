#pragma once

#include <algorithm>
#include <span>

namespace packrun {

/// A job on a GPU.
struct Runner {
  double seconds_left = 0;  ///< if it were alone
  double speed = 1;         ///< over its speed alone
};

/// When a GPU would be done with `runners`, if it kept up their present speeds with another
/// `queued_seconds` of work, and the longest job then ran on alone.
inline double seconds_to_finish(std::span<const Runner> runners, double queued_seconds = 0) {
  Runner longest{0, 0};
  double work = queued_seconds;
  double gain = 0;
  for (const Runner& runner : runners) {
    work += runner.seconds_left;
    gain += runner.speed;
    longest = runner.seconds_left > longest.seconds_left ? runner : longest;
  }
  if (runners.size() < 2) {
    return work;
  }
  const double others_end = (work - longest.seconds_left) / (gain - longest.speed);
  const double tail = longest.seconds_left - others_end * longest.speed;
  return tail > 0 ? others_end + tail : work / gain;
}

}  // namespace packrun
