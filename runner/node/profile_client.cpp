#include "runner/node/profile_client.h"

#include <fmt/format.h>

#include <utility>

#include "runner/job/setting_views.h"

namespace packrun {

ProfileClient::ProfileClient(int gpu, std::unique_ptr<WorkerProcess> worker)
    : gpu_(gpu), worker_(std::move(worker), AssignWorker{.gpu = gpu, .has_lanes = gpu != kCpu}) {}

Probe ProfileClient::probe(const Job& job, const std::string& place) {
  const bool on_gpu = gpu_ != kCpu;
  ++probes_;
  const StartJob order{.index = probes_,
                       .job = job,
                       .kind = probes_,  // a worker measures each kind only once
                       .gpu = gpu_,
                       .own_process = !on_gpu,
                       .wants_profile = true,
                       .wants_trace = on_gpu,
                       .probe_only = true};
  Probe result;
  const auto on_other = [&](Message& message) {
    if (auto* profiled = std::get_if<JobProfiled>(&message)) {
      result = {std::move(profiled->profile), std::move(profiled->obstacle)};
    }
  };
  try {
    const ProbeEnded ended =
        worker_.ask<ProbeEnded>(order, RunLimits(job.settings).hang_seconds, on_other);
    result.failure = ended.error;
  } catch (const WorkerLost& loss) {
    result.failure = loss.what();
    if (loss.how == WorkerLost::How::hung) {
      result.failure =
          fmt::format("the model `{}`{} or its data set `{}` did not end: {}",
                      plugin_file(job.settings, PluginKind::model).written,
                      place.empty() ? "" : " (" + place + ")",
                      plugin_file(job.settings, PluginKind::dataset).written, loss.what());
    }
  }
  if (result.profile) {
    result.failure.clear();
  }
  return result;
}

}  // namespace packrun
