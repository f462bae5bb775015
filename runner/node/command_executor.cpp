#include "runner/node/command_executor.h"

#include "runner/job/command_line.h"

namespace packrun {

bool CommandExecutor::accepts(const Message& order) const {
  if (const auto* start = std::get_if<StartJob>(&order)) {
    return !job_ && is_command(start->job.settings);
  }
  const auto* stop = std::get_if<StopJob>(&order);
  const auto* verdict = std::get_if<Verdict>(&order);
  return (stop != nullptr && job_ == stop->index) || (verdict != nullptr && job_ == verdict->index);
}

void CommandExecutor::deliver(const Message& order) {
  if (!keeper_) {
    keeper_ = std::make_unique<KeeperProcess>("commands", run_directory_, variables_without({}));
  }
  if (const auto* start = std::get_if<StartJob>(&order)) {
    job_ = start->index;
    gpu_ = start->gpu;
  }
  keeper_->channel().send(order);
  keeper_->channel().flush();
}

void CommandExecutor::add_readiness(std::vector<pollfd>& descriptors) const {
  if (keeper_) {
    descriptors.push_back(keeper_->channel().readiness());
  }
}

std::vector<Message> CommandExecutor::exchange() {
  std::vector<Message> messages = keeper_->channel().exchange();
  for (const Message& message : messages) {
    if (std::holds_alternative<JobEnded>(message) || std::holds_alternative<JobStopped>(message) ||
        std::holds_alternative<AttemptFailed>(message)) {
      job_.reset();
    }
  }
  if (keeper_->channel().is_closed()) {
    const Subprocess::Ending ending = std::exchange(keeper_, nullptr)->ending();
    if (const std::optional<uint64_t> job = std::exchange(job_, std::nullopt)) {
      messages.emplace_back(WorkerDied{
          .cause = ending.was_killed ? WorkerDied::Cause::killed : WorkerDied::Cause::fault,
          .message = "the command's keeper " + ending.description,
          .jobs = {*job},
          .is_certain = true});
    }
  }
  return messages;
}

void CommandExecutor::kill() {
  if (keeper_) {
    keeper_->dismiss();
  }
}

}  // namespace packrun
