#include "runner/node/waiting.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "runner/node/watchdog.h"

namespace packrun {

std::optional<WorkerLoss> wait_on_worker(WorkerProcess& worker, double hang_seconds,
                                         const std::function<void(Message&)>& on_message,
                                         const std::function<bool()>& is_done) {
  Watchdog watchdog;
  auto last_look = std::chrono::steady_clock::now();
  while (true) {
    for (Message& message : worker.exchange()) {
      on_message(message);
    }
    if (is_done()) {
      return std::nullopt;
    }
    if (worker.has_died()) {
      return WorkerLoss{false, worker.cause_of_death()};
    }
    const auto now = std::chrono::steady_clock::now();
    const std::chrono::duration<double> gap = now - std::exchange(last_look, now);
    if (const std::optional<Watchdog::Hang> hang =
            watchdog.look(worker.whereabouts(), std::min(gap.count(), Watchdog::kLongestGapSeconds),
                          /*is_shared=*/false, [&](uint64_t /*job*/) { return hang_seconds; })) {
      worker.kill();
      return WorkerLoss{true, worker.cause_of_death(hang->description)};
    }
    std::vector<pollfd> descriptors;
    worker.add_readiness(descriptors);
    wait_for(descriptors, std::chrono::milliseconds(100));
  }
}

}  // namespace packrun
