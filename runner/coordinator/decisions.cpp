#include "runner/coordinator/decisions.h"

#include <fmt/format.h>

#include "schedulers/packing/scheduler.h"

namespace packrun {
namespace {

std::string main_reason(const Action& action) {
  const int together = action.neighbours + 1;
  const double gain = action.predicted_gain.value_or(0);
  constexpr double kBytesPerGibibyte = 1 << 30;
  const CommandLoad load = action.load.value_or(CommandLoad{});
  const double busy_percent = 100 * load.busy.value_or(0);
  switch (action.reason) {
    case Reason::idle_gpu:
      return "the GPU is idle";
    case Reason::free_cores:
      return "a core is free";
    case Reason::under_occupied:
      return fmt::format(
          "the GPU is under-occupied: {} jobs together are predicted to gain {:.2f}x", together,
          gain);
    case Reason::longest_first:
      return fmt::format(
          "only shorter jobs were in its way: {} jobs together are predicted to gain {:.2f}x",
          together, gain);
    case Reason::sooner_on_cpu:
      return "it is predicted to end on a free core before the GPUs are through the other jobs";
    case Reason::idle_in_between:
      return fmt::format(
          "alone, such a command keeps the GPU busy {:.0f}% of the time: {} together are predicted "
          "to gain {:.2f}x",
          busy_percent, together, gain);
    case Reason::whole_gpus:
      return fmt::format("{} GPUs of one node are free", action.gpus.size());
    case Reason::shares_trunk:
      return "a job there runs the same frozen trunk on the same batches";
    case Reason::one_process:
      return "the GPU's compute mode admits only one process";
    case Reason::no_busy_share:
      return "NVML did not say how busy the GPU is, so the gain from sharing is unknown";
    case Reason::busy_enough:
      return fmt::format(
          "alone, such a command keeps the GPU busy {:.0f}% of the time, so {} together would gain "
          "{}",
          busy_percent, together, gain < Scheduler::kLeastGain ? "nothing" : "no more than fewer");
    case Reason::too_little_host_memory:
      return fmt::format("{} jobs together would not fit in the host's memory", together);
    case Reason::fewer_than_before:
      return "more of these together ran out of memory, or were slower than in turn";
    case Reason::reserves_gpus:
      return fmt::format("it has reserved {} GPUs, and waits for their jobs to end",
                         action.gpus.size());
    case Reason::reserved:
      return "the GPU is reserved for a job on several, which this one might delay";
    case Reason::measured_alone:
      return fmt::format(
          "alone, it keeps the GPU busy {:.0f}% of the time, with {:.2f} GiB of its memory, {:.2f} "
          "GiB of the host's and {:.1f} cores",
          busy_percent, static_cast<double>(load.gpu_bytes) / kBytesPerGibibyte,
          static_cast<double>(load.host_bytes) / kBytesPerGibibyte, load.cores);
    case Reason::fixed_count:
      return fmt::format("the policy has room for {} jobs", together);
    case Reason::unprofiled:
      return "this kind of job has no profile yet";
    case Reason::unknown_load:
      return "kernels could not be traced, so the gain from sharing is unknown";
    case Reason::too_little_gain:
      return fmt::format(
          "the GPU is occupied: {} jobs together are predicted to gain {:.2f}x, {}", together, gain,
          gain < Scheduler::kLeastGain ? fmt::format("less than {}x", Scheduler::kLeastGain)
                                       : "hardly more than without this one");
    case Reason::too_little_memory:
      return fmt::format("{} jobs together would not fit in the GPU's memory", together);
    case Reason::does_not_share:
      return "this job, or the one on the GPU, runs alone or is kept apart after a fault";
    case Reason::other_process:
      return "captured jobs, eager jobs and commands are in different processes, which would only "
             "take turns";
    case Reason::no_free_core:
      return "no core is free to run it";
    case Reason::slows_longest:
      return "it would slow the GPU's longest job, which the run will be waiting for";
    case Reason::faster_gpu:
      return "it is predicted to end sooner if it waits for a faster GPU";
    case Reason::does_not_pay:
      return fmt::format("{} jobs together were measured at {:.2f}x, slower than in turn", together,
                         action.measured_gain.value_or(0));
    case Reason::sooner_elsewhere:
      return fmt::format("another GPU is idle, and these {} jobs end sooner on two", together);
    case Reason::measured:
      return fmt::format("{} jobs together were measured to gain {:.2f}x", together,
                         action.measured_gain.value_or(0));
  }
  return "";
}

}  // namespace

const char* name_of(const Action& action) {
  switch (action.type) {
    case Action::Type::start:
      return action.neighbours > 0 ? "pack" : "start";
    case Action::Type::probe:
      return "profile";
    case Action::Type::stop:
      return action.reason == Reason::does_not_pay ? "undo" : "move";
    case Action::Type::measure:
      return action.reason == Reason::measured_alone ? "profile" : "measure";
    default:
      return "wait";
  }
}

std::string reason_for(const Action& action) {
  std::string reason = main_reason(action);
  if (action.is_from_timed_trial) {
    reason += "; kernels could not be traced, so the prediction is from a timed trial";
  }
  if (action.is_corrected) {
    reason += "; the prediction is corrected by speeds measured in this run";
  }
  return action.resumes ? reason + "; it goes on from its saved state" : reason;
}

}  // namespace packrun
