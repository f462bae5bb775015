// The measured speeds of jobs that share a GPU, against which the cost model is judged.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "schedulers/cost/profile.h"

namespace packrun {

struct MeasuredKind {
  std::string name;
  Profile profile;
  double steps_per_second = 0;  ///< alone, in the steady state
};

struct MeasuredMember {
  size_t kind = 0;
  int count = 1;
  double speed = 0;  ///< the mean of the copies, as a share of the kind's speed alone
};

/// Jobs that ran together. Each kind occurs once.
using MeasuredSet = std::vector<MeasuredMember>;

struct Measurements {
  GpuSpec gpu;
  std::vector<MeasuredKind> kinds;
  std::vector<MeasuredSet> sets;
};

enum class SetShape { copies, pair, mixture };
SetShape shape_of(const MeasuredSet& set);

/// Such as "8 x tiny + lenet".
std::string name_of(const MeasuredSet& set, const Measurements& measurements);

/// The work that the set does together, over what it does in turn.
double gain_of(const MeasuredSet& set);

/// The same members with the speeds that the cost model predicts from their profiles alone.
/// Nothing if it cannot say.
std::optional<MeasuredSet> predict(const MeasuredSet& set, const Measurements& measurements);

/// Of predicted gains, relative to the measured ones.
struct GainError {
  int sets = 0;
  double mean = 0;
  double worst = 0;
};
GainError gain_error(const Measurements& measurements, const std::vector<SetShape>& shapes);

/// The stored form. It also holds today's predictions, which reading ignores.
std::string json_text(const Measurements& measurements);

/// Throws SetupError if the file is not what json_text() writes.
Measurements read_measurements(const std::filesystem::path& file);

/// An SVG picture of predicted against measured gains, on logarithmic axes.
std::string accuracy_plot(const Measurements& measurements);

}  // namespace packrun
