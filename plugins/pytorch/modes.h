// A recorded graph is fixed in the mode that its model was in. These rules decide which jobs it
// can serve.
#pragma once

#include <packrun/settings.h>
#include <packrun/task.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace packrun::pytorch {

/// Whose tests of `self.training` were fixed when the graph was recorded.
enum class FixedCode {
  none,          ///< it is scripted throughout
  torch_layers,  ///< only torch.nn's own, whose modes show as switches
  any,
};

/// What a graph shows of its mode. Each text is one example, or empty if there is none.
struct ModeSigns {
  std::optional<bool> declared_training;  ///< known if packrun_export.py wrote the file
  FixedCode fixed_code = FixedCode::any;
  bool follows_mode = false;  ///< some of it reads `self.training` as it runs
  /// Switches that are off may be only a frozen part's: a trace's own flag says training, or a
  /// norm layer's weights are frozen while others train.
  bool hints_at_training = false;
  std::string switched_on;   ///< an operator that is set for training
  std::string switched_off;  ///< an operator that is set for evaluation
  std::string obstacle;      ///< what it still does with every switch off

  void note_switch(const std::string& op, bool on) { (on ? switched_on : switched_off) = op; }
  void note_random(const std::string& op) { obstacle = "draws random numbers in " + op; }
  void note_write(const std::string& tensor) { obstacle = "updates '" + tensor + "'"; }
};

enum class Switch {
  none,
  flag,  ///< true in training and false in evaluation
  rate,  ///< zero in evaluation, and perhaps in training too
};

/// How an ATen operator's argument depends on the mode. `lacks_statistics` is for a normalisation
/// without running statistics, which uses the batch's in both modes.
Switch switch_of(std::string_view argument, bool lacks_statistics);

/// `path`, `eval_path` and `mode`. `file` describes the first, as in "a torch.export .pt2 file".
sdk::Parameters file_parameters(const std::string& file);

/// Runs `body`, and has whatever it throws shown at the manifest line of `parameter`.
void blaming(const std::string& parameter, const std::function<void()>& body);

/// Whether the manifest says that the graph of `path` serves both modes.
bool serves_both_modes(const sdk::Settings& settings);

/// Throws ParameterError unless the graphs are known, or stated, to suit the task's modes.
/// `evaluation` is null if there is only one. Returns whether to evaluate with a copy of the main
/// graph that has every switch off.
bool check_modes(const ModeSigns& main, const ModeSigns* evaluation, const sdk::Task& task,
                 const sdk::Settings& settings);

}  // namespace packrun::pytorch
