// What is known of each kind of job on each model of device: profiles, and the speeds that were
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

/// Numbers the models of device. Every CPU counts as the same one.
using GpuTypeIndex = size_t;
inline constexpr GpuTypeIndex kCpuModel = 0;

/// The jobs on one GPU, counted by kind, in the order of the kinds.
class Mix {
 public:
  void add(size_t kind);
  /// The place in entries() of a kind that was added.
  size_t place_of(size_t kind) const;
  const std::vector<std::pair<size_t, int>>& entries() const { return entries_; }

  auto operator<=>(const Mix&) const = default;

 private:
  std::vector<std::pair<size_t, int>> entries_;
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

class Estimates {
 public:
  enum class Request { none, pending, failed };

  /// A GPU holds up to `max_jobs`.
  Estimates(size_t kinds, int max_jobs);

  /// The same index for GPUs of the same model.
  GpuTypeIndex model_of(const std::optional<GpuSpec>& gpu);
  size_t model_count() const { return models_.size(); }
  size_t kind_count() const { return models_.front().kinds.size(); }

  /// Returns false, and changes nothing, if the kind already has a profile there.
  bool learn(size_t kind, GpuTypeIndex model, const Profile& profile);
  const Estimate* find(size_t kind, GpuTypeIndex model) const;
  /// The one by which jobs are ordered: the CPU's, or that of the first GPU that has one.
  const Estimate* reference(size_t kind, bool on_gpu) const;

  Request request(size_t kind, GpuTypeIndex model) const;
  void set_request(size_t kind, GpuTypeIndex model, Request request);
  bool is_requested(size_t kind, bool on_gpu) const;

  /// Nothing if the cost model knows too little of some member.
  std::optional<Prediction> predict(GpuTypeIndex model, const Mix& mix) const;

  /// Takes the measured step of each entry. From then on it corrects the speeds that are predicted
  /// for any mix of the same kinds.
  void correct(GpuTypeIndex model, const Mix& mix, std::span<const double> step_seconds);
  /// Takes the measured step of a job alone. Returns whether the profile was far enough off to
  /// be replaced.
  bool correct_alone(size_t kind, GpuTypeIndex model, double step_seconds);
  /// For a kind that has a profile, and ran out of memory in spite of it.
  void correct_memory(size_t kind, GpuTypeIndex model, int64_t bytes);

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

  struct Model {
    GpuSpec gpu;
    std::vector<Kind> kinds;
    std::map<std::vector<size_t>, std::vector<Measurement>> measurements;
    mutable std::map<Mix, std::vector<double>> remembered_speeds;
  };

  static const std::vector<double>* modelled_speeds(const Model& model, const Mix& mix);

  std::vector<Model> models_;
  int max_jobs_;
};

}  // namespace packrun
