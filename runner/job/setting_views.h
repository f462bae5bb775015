// The settings that scheduling and supervision depend on, typed. A key that is not set reads as
// the member's initial value.
#pragma once

#include <cstdint>
#include <limits>
#include <string>

#include "runner/job/metric_goal.h"
#include "runner/job/plugin_description.h"
#include "runner/job/settings.h"

namespace packrun {

struct RunLimits {
  static constexpr double kUnlimited = std::numeric_limits<double>::infinity();
  static constexpr double kDefaultHangSeconds = 600;

  explicit RunLimits(const Settings& settings);

  int64_t retries = 0;
  double timeout_seconds = kUnlimited;
  double hang_seconds = kDefaultHangSeconds;  ///< for one step, or for loading
  double checkpoint_seconds = kUnlimited;     ///< between two checkpoints
};

struct DeviceRequest {
  enum class Type : uint8_t { automatic, cpu, cuda, any };

  explicit DeviceRequest(const Settings& settings);

  Type type = Type::automatic;
  bool may_share = true;
  int threads = 1;
  int gpus = 0;  ///< that it gets whole, if it asks for a number
};

struct EarlyStop {
  enum class Method : uint8_t { none, patience, asha };

  explicit EarlyStop(const Settings& settings);

  /// For patience. `best` is NaN at first.
  bool improves(double score, double best) const;

  Method method = Method::none;
  MetricGoal goal;  ///< it also chooses the best weights, whatever the method

  // For patience.
  int64_t patience = 0;
  double min_delta = 0;

  // For ASHA.
  double min_epochs = 0;
  int64_t reduction = 0;
  std::string cohort;  ///< equal for the jobs of one entry that may be compared at a rung
};

/// The id of the job whose weights this one starts from. Empty if there is none.
std::string parent_id(const Settings& settings);

/// Whether the job leaves a weights file.
bool saves_weights(const Settings& settings);

/// Whether that holds only the tensors that train.
bool saves_only_trained(const Settings& settings);

/// The manifest sets the first in each parent of a job that has the second.
inline constexpr const char* kSaveStateKey = "save.state";
inline constexpr const char* kResumeKey = "from.resume";
bool saves_state(const Settings& settings);
bool resumes_parent(const Settings& settings);

inline constexpr int64_t kUsualIgnoredLabel = -100;
int64_t ignored_label(const Settings& settings);

// Set only in a job that is sent to a worker, by InspectionIndex::add_findings().
inline constexpr const char* kClassesFirstKey = "classes_first";
inline constexpr const char* kChannelsLastKey = "runs_channels_last";
inline constexpr const char* kCompiledKey = "runs_compiled";

/// Whether its model is the plugin `exported`, which can be compiled where there is Python.
bool is_export(const Settings& settings);

/// Whether the manifest leaves kCompiledKey to packrun.
bool compiles_if_it_pays(const Settings& settings);

/// Throws std::out_of_range if the job's task has no such plugin.
const Path& plugin_file(const Settings& settings, PluginKind kind);

}  // namespace packrun
