#include "runner/cli/report_json.h"

#include "runner/cli/json_output.h"
#include "runner/views/profile/analysis.h"

namespace packrun::cli {
namespace {

using namespace views;

Json kernel_json(const KernelGroup& group) {
  return {{"name", group.name},
          {"calls", group.launches},
          {"seconds", group.seconds},
          {"share", group.share},
          {"occupancy", group.occupancy},
          {"grid", group.longest.blocks},
          {"block", group.longest.threads},
          {"registers", group.longest.registers_per_thread},
          {"shared_bytes", group.longest.shared_bytes},
          {"full_name", group.longest.name}};
}

Json gain_json(const CopiesGain& each) {
  return {{"copies", each.copies}, {"gain", each.gain}, {"fits_memory", each.fits_memory}};
}

Json step_json(const Measurement& measured, bool on_gpu) {
  const std::optional<Probe>& probe = on_gpu ? measured.gpu : measured.cpu;
  if (!probe) {
    return nullptr;
  }
  if (!probe->profile) {
    return {{"error", probe->failure}};
  }
  const StepSplit split = split_step(*probe->profile, on_gpu);
  return {{"step_seconds", split.total()},
          {"data_seconds", split.data},
          {"host_seconds", split.host},
          {"gpu_seconds", split.gpu},
          {"samples_per_second", samples_per_second(*probe->profile, measured.batch_size)}};
}

Json gpu_json(const KindReport& kind, const std::optional<GpuSpec>& gpu) {
  Json json = step_json(kind.measured, /*on_gpu=*/true);
  const Profile* profile = profile_in(kind.measured.gpu);
  if (profile == nullptr) {
    return json;
  }
  const std::optional<Occupancy> occupancy = occupancy_of(*profile, *gpu);
  json["eager"] = !profile->fits_lane;
  json["memory_bytes"] = profile->memory_bytes;
  json["traced"] = occupancy.has_value();
  json["busy"] = occupancy ? Json(occupancy->busy) : Json();
  json["multiprocessors_used"] = occupancy ? Json(occupancy->multiprocessors) : Json();
  json["occupancy"] = occupancy ? Json(occupancy->threads) : Json();
  json["kernels"] = list_of(group_kernels(*profile, *gpu), kernel_json);
  json["gains"] = list_of(gains_by_copies(*profile, *gpu, kind.dataset_bytes), gain_json);
  return json;
}

Json batch_size_json(const Measurement& size) {
  return {{"batch_size", size.batch_size},
          {"cpu", step_json(size, /*on_gpu=*/false)},
          {"gpu", step_json(size, /*on_gpu=*/true)}};
}

Json kind_json(const KindReport& kind, const ProfileReport& report) {
  const std::optional<Crossover> crossover = find_crossover(kind.batch_sizes);
  return {{"name", kind.label},
          {"job", kind.first_job},
          {"jobs", kind.jobs},
          {"batch_size", kind.measured.batch_size},
          {"threads", kind.threads},
          {"cpu", step_json(kind.measured, /*on_gpu=*/false)},
          {"gpu", gpu_json(kind, report.gpu)},
          {"batch_sizes", list_of(kind.batch_sizes, batch_size_json)},
          {"crossover", crossover && crossover->batch_size ? Json(*crossover->batch_size) : Json()},
          {"advice", advice_on(kind, report)}};
}

Json tally_json(const Tally& tally) {
  Json states = Json::object();
  for (const auto& [state, count] : tally.jobs) {
    states[name_of(state)] = count;
  }
  return {{"name", tally.name},
          {"jobs", states},
          {"packed", tally.packed},
          {"most_at_once", tally.most_at_once},
          {"predicted_gain", tally.predicted_gain},
          {"measured_gain", tally.measured_gain},
          {"last_wait", tally.last_wait}};
}

Json decision_json(const record::Decided* row) {
  const Decision& decision = row->decision;
  return {{"time", row->time},
          {"job", decision.job},
          {"device", decision.device},
          {"action", decision.action},
          {"predicted_gain", decision.predicted_gain},
          {"measured_gain", decision.measured_gain},
          {"reason", decision.reason}};
}

Json explanation_json(const JobExplanation& explanation) {
  return {{"id", explanation.job->job.id},
          {"name", explanation.job->job.name},
          {"state", name_of(explanation.job->state())},
          {"why", explanation.why},
          {"decisions", list_of(explanation.decisions, decision_json)}};
}

}  // namespace

void print_as_json(const ProfileReport& report) {
  print_json({{"gpu", report.gpu ? Json(report.gpu->model) : Json()},
              {"gpu_from_cache", report.gpu && report.why_no_gpu},
              {"why_no_gpu", report.why_no_gpu ? Json(*report.why_no_gpu) : Json()},
              {"kinds", list_of(report.kinds,
                                [&](const KindReport& kind) { return kind_json(kind, report); })}});
}

void print_as_json(const RunSummary& summary) {
  print_json({{"name", summary.name},
              {"policy", summary.policy},
              {"entries", list_of(summary.entries, tally_json)},
              {"devices", list_of(summary.devices, tally_json)}});
}

void print_as_json(const std::vector<JobExplanation>& explanations) {
  print_json(list_of(explanations, explanation_json));
}

}  // namespace packrun::cli
