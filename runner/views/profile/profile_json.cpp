#include "runner/views/profile/analysis.h"
#include "runner/views/profile/profile_report.h"

namespace packrun::views {
namespace {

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

Json copies_json(const CopiesGain& each) {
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
  json["gains"] = list_of(gains_by_copies(*profile, *gpu, kind.dataset_bytes), copies_json);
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

}  // namespace

Json profile_json(const ProfileReport& report) {
  return {{"gpu", report.gpu ? Json(report.gpu->gpu_type) : Json()},
          {"gpu_from_cache", report.gpu && report.why_no_gpu},
          {"why_no_gpu", report.why_no_gpu ? Json(*report.why_no_gpu) : Json()},
          {"kinds",
           list_of(report.kinds, [&](const KindReport& kind) { return kind_json(kind, report); })}};
}

}  // namespace packrun::views
