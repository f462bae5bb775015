// What is known of each kind of job on each type of device: profiles, and the speeds that were
// measured since.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "schedulers/cost/cost_model.h"
#include "schedulers/cost/needs.h"

namespace packrun {

/// Numbers the types of device. Every CPU counts as the same one.
using GpuTypeIndex = size_t;
inline constexpr GpuTypeIndex kCpuType = 0;

/// The jobs on one GPU, counted by kind, in the order of the kinds.
class Mix {
 public:
  void add(KindIndex kind);
  /// The place in entries() of a kind that was added.
  size_t place_of(KindIndex kind) const;
  const std::vector<std::pair<KindIndex, int>>& entries() const { return entries_; }

  auto operator<=>(const Mix&) const = default;

 private:
  std::vector<std::pair<KindIndex, int>> entries_;
};

struct Estimate {
  Profile profile;  ///< without its kernels
  std::optional<JobCost> cost;
  bool is_traced = false;
  double copies_gain = 1;  ///< of a GPU full of this kind
};

struct Prediction {
  std::vector<double> speeds;  ///< of one job of each entry of the mix, over its speed alone
  double gain = 0;
  bool is_from_timed_trial = false;
  bool is_corrected = false;
};

/// A job on a GPU.
struct Runner {
  double seconds_left = 0;  ///< if it were alone
  double speed = 1;         ///< over its speed alone
};

/// When a GPU would be done with `runners`, if it kept up their present speeds with another
/// `queued_seconds` of work, and the longest job then ran on alone.
double seconds_to_finish(std::span<const Runner> runners, double queued_seconds = 0);

class Estimates {
 public:
  enum class Request { none, pending, failed };

  /// A GPU holds up to `max_jobs`.
  explicit Estimates(int max_jobs) : max_jobs_(max_jobs) {}

  /// To be called before anything else is said or asked of the kind.
  void add_kind(KindIndex kind);

  /// The same index for GPUs of the same type.
  GpuTypeIndex type_of(const std::optional<GpuSpec>& gpu);
  size_t type_count() const { return types_.size(); }
  size_t kind_count() const { return types_.front().kinds.size(); }

  /// Returns false, and changes nothing, if the kind already has a profile there.
  bool learn(KindIndex kind, GpuTypeIndex type, const Profile& profile);
  void forget(KindIndex kind, GpuTypeIndex type);
  const Estimate* find(KindIndex kind, GpuTypeIndex type) const;
  /// The one by which jobs are ordered: the CPU's, or that of the first GPU that has one.
  const Estimate* reference(KindIndex kind, bool on_gpu) const;

  Request request(KindIndex kind, GpuTypeIndex type) const;
  void set_request(KindIndex kind, GpuTypeIndex type, Request request);
  bool is_requested(KindIndex kind, bool on_gpu) const;

  /// Nothing if the cost model knows too little of some member.
  std::optional<Prediction> predict(GpuTypeIndex type, const Mix& mix) const;

  /// Takes the measured step of each entry. From then on it corrects the speeds that are predicted
  /// for any mix of the same kinds.
  void correct(GpuTypeIndex type, const Mix& mix, std::span<const double> step_seconds);
  /// Takes the measured step of a job alone. Returns whether the profile was far enough off to
  /// be replaced.
  bool correct_alone(KindIndex kind, GpuTypeIndex type, double step_seconds);
  /// For a kind that has a profile, and ran out of memory in spite of it.
  void correct_memory(KindIndex kind, GpuTypeIndex type, int64_t bytes);

 private:
  struct Kind {
    std::optional<Estimate> estimate;
    Request request = Request::none;
  };

  /// Of a kind's jobs together. Seconds and not a speed, so that it outlives a change to the time
  /// of the step alone.
  struct Measurement {
    double step_seconds = 0;
    double predicted_speed = 0;
  };

  struct Correction {
    /// The share of their modelled needs that the jobs turned out to have. With less, the GPU is
    /// full only at more of them.
    double demand = 1;
    std::vector<Measurement> measurements;
  };

  struct DeviceType {
    GpuSpec gpu;
    std::vector<Kind> kinds;
    std::map<std::vector<KindIndex>, Correction> corrections;
    mutable std::map<Mix, std::vector<double>> remembered_speeds;
  };

  static const std::vector<double>* modelled_speeds(const DeviceType& type, const Mix& mix);
  /// Each member must have a cost.
  static std::vector<double> speeds_at(double demand, const DeviceType& type, const Mix& mix);

  std::vector<DeviceType> types_ = std::vector<DeviceType>(1);
  int max_jobs_;
};

}  // namespace packrun
