#pragma once

#include <chrono>

namespace packrun::worker {

using Clock = std::chrono::steady_clock;

inline double in_seconds(Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

class Stopwatch {
 public:
  double seconds() const { return in_seconds(Clock::now() - start_); }

 private:
  Clock::time_point start_ = Clock::now();
};

}  // namespace packrun::worker
