#include "runner/node/worker_client.h"

#include <chrono>
#include <vector>

namespace packrun {

WorkerProcess& WorkerClient::ready_worker() {
  if (!worker_) {
    worker_ = std::make_unique<WorkerProcess>(!assignment_ || assignment_->has_lanes);
    is_assigned_ = false;
  }
  if (assignment_ && !std::exchange(is_assigned_, true)) {
    worker_->send(*assignment_);
  }
  return *worker_;
}

void WorkerClient::wait_until(const std::function<bool()>& is_done, double hang_seconds,
                              const OnMessage& on_message) {
  ready_worker().reset_watchdog();
  while (!poll(is_done, hang_seconds, on_message)) {
    std::vector<pollfd> descriptors;
    worker_->add_readiness(descriptors);
    wait_for(descriptors, std::chrono::milliseconds(100));
  }
}

bool WorkerClient::poll(const std::function<bool()>& is_done, double hang_seconds,
                        const OnMessage& on_message) {
  using enum WorkerLost::How;
  WorkerProcess& worker = ready_worker();
  for (Message& message : worker.exchange()) {
    if (const auto* refusal = std::get_if<Interrupted>(&message)) {
      lose_worker(refused_device, refusal->error);
    }
    on_message(message);
  }
  if (is_done()) {
    worker.reset_watchdog();
    return true;
  }
  if (worker.has_died()) {
    const std::string cause = worker.cause_of_death();
    lose_worker(worker.ending().ran_out_of_cpu_time ? out_of_cpu_time : died, cause);
  }
  worker.kill_if_hung(/*is_shared=*/false, [&](uint64_t /*job*/) { return hang_seconds; });
  if (worker.hang()) {
    lose_worker(hung, worker.cause_of_death());
  }
  return false;
}

void WorkerClient::lose_worker(WorkerLost::How how, const std::string& cause) {
  worker_.reset();
  throw WorkerLost(how, cause);
}

}  // namespace packrun
