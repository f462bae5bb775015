#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "runner/node/worker_process.h"

namespace packrun {

/// A worker is of no more use. The message says why.
struct WorkerLost : std::runtime_error {
  enum class How { died, hung, refused_device, out_of_cpu_time };

  WorkerLost(How manner, const std::string& cause) : runtime_error(cause), how(manner) {}

  How how;
};

/// Talks to one worker outside a run, under its watchdog. A worker that dies, or stands still for
/// `hang_seconds` in a job or a question, ends a wait with WorkerLost. The next message then gets a
/// new one.
class WorkerClient {
 public:
  using OnMessage = std::function<void(Message&)>;

  /// `worker`, which may be null, has no device yet. Each worker is first sent any `assignment`.
  explicit WorkerClient(std::unique_ptr<WorkerProcess> worker,
                        std::optional<AssignWorker> assignment = std::nullopt)
      : worker_(std::move(worker)), assignment_(std::move(assignment)) {}

  /// Queues a message for the next wait.
  void send(const Message& message) { ready_worker().send(message); }

  /// Passes on the worker's messages until `is_done()`, which is asked ten times a second at least.
  void wait_until(const std::function<bool()>& is_done, double hang_seconds,
                  const OnMessage& on_message);

  /// One round of that wait, which never blocks. Returns `is_done()`.
  bool poll(const std::function<bool()>& is_done, double hang_seconds, const OnMessage& on_message);

  /// Waits for an Answer, and passes on the other messages.
  template <typename Answer>
  Answer ask(const Message& question, double hang_seconds, const OnMessage& on_other) {
    send(question);
    std::optional<Answer> answer;
    const auto on_message = [&](Message& message) {
      if (auto* body = std::get_if<Answer>(&message)) {
        answer = std::move(*body);
      } else {
        on_other(message);
      }
    };
    wait_until([&] { return answer.has_value(); }, hang_seconds, on_message);
    return std::move(*answer);
  }

  /// It may be null.
  std::unique_ptr<WorkerProcess> release() { return std::move(worker_); }

 private:
  WorkerProcess& ready_worker();
  [[noreturn]] void lose_worker(WorkerLost::How how, const std::string& cause);

  std::unique_ptr<WorkerProcess> worker_;
  std::optional<AssignWorker> assignment_;
  bool is_assigned_ = false;
};

}  // namespace packrun
