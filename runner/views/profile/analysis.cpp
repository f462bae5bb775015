#include "runner/views/profile/analysis.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>

#include "runner/views/profile/kernel_names.h"
#include "schedulers/cost/cost_model.h"
#include "schedulers/cost/needs.h"

namespace packrun::views {
namespace {

constexpr int kMostCopies = 32;

double kernel_seconds(const Profile& profile) {
  double seconds = 0;
  for (const KernelRecord& kernel : profile.kernels) {
    seconds += kernel.seconds;
  }
  return seconds;
}

double thread_occupancy(const KernelRecord& kernel, const GpuSpec& gpu) {
  const int64_t room = int64_t{gpu.multiprocessors} * resident_blocks(kernel, gpu);
  const auto threads = static_cast<double>(std::min(kernel.blocks, room) * kernel.threads);
  return std::min(1.0, threads / gpu.multiprocessors / gpu.max_threads);
}

}  // namespace

StepSplit split_step(const Profile& profile, bool on_gpu) {
  const double step = whole_step_seconds(profile) - profile.data_seconds;
  double gpu = 0;
  if (on_gpu) {
    // Tracing stretches kernels a little, so they can add up to more than the step.
    gpu = std::clamp(
        profile.kernels.empty() ? step - profile.host_seconds : kernel_seconds(profile), 0.0, step);
  }
  return {profile.data_seconds, step - gpu, gpu};
}

std::optional<Occupancy> occupancy_of(const Profile& profile, const GpuSpec& gpu) {
  const double all_seconds = kernel_seconds(profile);
  if (all_seconds <= 0) {
    return std::nullopt;
  }
  const StepSplit split = split_step(profile, /*on_gpu=*/true);
  Occupancy occupancy{.busy = split.gpu / split.total()};
  for (const KernelRecord& kernel : profile.kernels) {
    const double share = occupancy.busy * kernel.seconds / all_seconds;
    occupancy.multiprocessors +=
        share * std::min(1.0, static_cast<double>(kernel.blocks) / gpu.multiprocessors);
    occupancy.threads += share * thread_occupancy(kernel, gpu);
  }
  return occupancy;
}

std::vector<KernelGroup> group_kernels(const Profile& profile, const GpuSpec& gpu) {
  std::map<std::string, KernelGroup> by_name;
  for (const KernelRecord& kernel : profile.kernels) {
    if (kernel.seconds > 0) {
      KernelGroup& group = by_name[short_kernel_name(kernel.name)];
      ++group.launches;
      group.seconds += kernel.seconds;
      group.occupancy += kernel.seconds * thread_occupancy(kernel, gpu);
      if (kernel.seconds > group.longest.seconds) {
        group.longest = kernel;
      }
    }
  }
  const double all_seconds = kernel_seconds(profile);
  std::vector<KernelGroup> groups;
  for (auto& [name, group] : by_name) {
    group.name = name;
    group.share = group.seconds / all_seconds;
    group.occupancy /= group.seconds;
    groups.push_back(std::move(group));
  }
  std::ranges::sort(groups, std::greater(), &KernelGroup::seconds);
  return groups;
}

std::vector<CopiesGain> gains_by_copies(const Profile& profile, const GpuSpec& gpu,
                                        int64_t dataset_bytes) {
  const std::optional<JobCost> cost = job_cost(profile, gpu);
  const auto memory = static_cast<double>(gpu.memory_bytes);
  const auto data = static_cast<double>(dataset_bytes);
  const double resident = data <= kResidentShare * memory ? data : 0;
  std::vector<CopiesGain> gains;
  for (int copies = 2; cost && copies <= kMostCopies; copies *= 2) {
    const std::array members{Members{&*cost, copies}};
    // Jobs in one process share their data.
    const double needed = static_cast<double>(copies * profile.memory_bytes) +
                          resident * (profile.fits_lane ? 1 : copies);
    gains.push_back({copies, copies * predicted_speeds(members, gpu).front(),
                     needed <= kUsableMemoryShare * memory});
  }
  return gains;
}

double samples_per_second(const Profile& profile, int64_t batch_size) {
  return static_cast<double>(batch_size) / whole_step_seconds(profile);
}

std::optional<Crossover> find_crossover(const std::vector<Measurement>& batch_sizes) {
  std::optional<Crossover> crossover;
  double cpu_lead = 0;  // in seconds a step, at cpu_leads_at
  for (const Measurement& size : batch_sizes) {
    const Profile* cpu = profile_in(size.cpu);
    const Profile* gpu = profile_in(size.gpu);
    if (cpu == nullptr || gpu == nullptr) {
      continue;
    }
    const double lead = whole_step_seconds(*gpu) - whole_step_seconds(*cpu);
    if (lead > 0) {
      crossover = Crossover{.cpu_leads_at = size.batch_size};
      cpu_lead = lead;
    } else if (!crossover) {
      crossover = Crossover{.gpu_leads_from = size.batch_size};
    } else if (crossover->gpu_leads_from == 0) {
      const auto below = static_cast<double>(crossover->cpu_leads_at);
      crossover->gpu_leads_from = size.batch_size;
      crossover->batch_size =
          below + (static_cast<double>(size.batch_size) - below) * cpu_lead / (cpu_lead - lead);
    }
  }
  return crossover;
}

}  // namespace packrun::views
