// The figures that people are shown of a profile.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runner/views/profile/profile_report.h"

namespace packrun::views {

/// A step's time, in parts that add up to it.
struct StepSplit {
  double data = 0;  ///< waiting for a batch
  double host = 0;  ///< no kernel runs: launches, and gaps between kernels. On a CPU, all the work
  double gpu = 0;   ///< a kernel runs

  double total() const { return data + host + gpu; }
};

/// Without a trace, all of a GPU's step that the driving thread does not need counts as `gpu`.
StepSplit split_step(const Profile& profile, bool on_gpu);

/// Shares of the GPU, as means over time.
struct Occupancy {
  double busy = 0;             ///< any kernel runs
  double multiprocessors = 0;  ///< that have a block
  double threads = 0;          ///< of those that the GPU can hold at once
};

/// Over a whole step. Nothing without a trace.
std::optional<Occupancy> occupancy_of(const Profile& profile, const GpuSpec& gpu);

/// A demangled name without its namespaces, parameters and template arguments. LibTorch runs many
/// operations through a few templates, so for those it adds the operation:
/// "vectorized_elementwise_kernel (tanh)".
std::string short_kernel_name(std::string_view name);

/// A step's kernels of one short name.
struct KernelGroup {
  std::string name;
  int launches = 0;
  double seconds = 0;
  double share = 0;      ///< of all kernels' time
  double occupancy = 0;  ///< Occupancy::threads while they run
  KernelRecord longest;
};

/// The most time first.
std::vector<KernelGroup> group_kernels(const Profile& profile, const GpuSpec& gpu);

struct CopiesGain {
  int copies = 0;
  double gain = 0;
  bool fits_memory = true;
};

/// For 2, 4 and so on up to 32 copies. Empty if the cost model cannot tell.
std::vector<CopiesGain> gains_by_copies(const Profile& profile, const GpuSpec& gpu,
                                        int64_t dataset_bytes);

double samples_per_second(const Profile& profile, int64_t batch_size);

/// Which device is faster, over the batch sizes that ran on both.
struct Crossover {
  int64_t cpu_leads_at = 0;    ///< the largest size at which the CPU is faster, or 0
  int64_t gpu_leads_from = 0;  ///< the next size, or 0 if there is none
  /// Where the two would be level, if a step's time is linear in between.
  std::optional<double> batch_size;
};

/// Nothing if no size ran on both.
std::optional<Crossover> find_crossover(const std::vector<Measurement>& batch_sizes);

}  // namespace packrun::views
