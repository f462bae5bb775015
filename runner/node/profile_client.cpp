#include "runner/node/profile_client.h"

#include <fmt/format.h>

#include <utility>

#include "runner/job/setting_views.h"
#include "runner/node/waiting.h"

namespace packrun {

ProfileClient::ProfileClient(int gpu, std::unique_ptr<WorkerProcess> worker)
    : gpu_(gpu), worker_(std::move(worker)) {}

Probe ProfileClient::probe(const Job& job, const std::string& place) {
  const bool on_gpu = gpu_ != kCpu;
  if (!worker_) {
    worker_ = std::make_unique<WorkerProcess>(/*may_have_lanes=*/on_gpu);
  }
  if (!std::exchange(is_assigned_, true)) {
    worker_->send(AssignWorker{.gpu = gpu_, .has_lanes = on_gpu});
  }
  ++probes_;
  worker_->send(StartJob{.index = probes_,
                         .job = job,
                         .kind = probes_,  // a worker measures each kind only once
                         .gpu = gpu_,
                         .own_process = !on_gpu,
                         .wants_profile = true,
                         .wants_trace = on_gpu,
                         .probe_only = true});
  Probe result;
  bool has_ended = false;
  const auto on_message = [&](Message& message) {
    if (auto* profiled = std::get_if<JobProfiled>(&message)) {
      result = {std::move(profiled->profile), std::move(profiled->obstacle)};
    } else if (auto* ended = std::get_if<ProbeEnded>(&message)) {
      result.failure = std::move(ended->error);
      has_ended = true;
    } else if (auto* refusal = std::get_if<Interrupted>(&message)) {
      result.failure = std::move(refusal->error);
      worker_->kill();
    }
  };
  const double limit = RunLimits(job.settings).hang_seconds;
  if (const std::optional<WorkerLoss> loss =
          wait_on_worker(*worker_, limit, on_message, [&] { return has_ended; })) {
    if (loss->has_hung) {
      result.failure =
          fmt::format("the model `{}`{} or its data set `{}` did not end: {}",
                      plugin_file(job.settings, PluginKind::model).written,
                      place.empty() ? "" : " (" + place + ")",
                      plugin_file(job.settings, PluginKind::dataset).written, loss->cause);
    } else if (result.failure.empty()) {
      result.failure = loss->cause;
    }
    worker_.reset();
    is_assigned_ = false;
  }
  if (result.profile) {
    result.failure.clear();
  }
  return result;
}

}  // namespace packrun
