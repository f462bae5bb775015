#include "plugins/pytorch/modes.h"

namespace packrun::pytorch {
namespace {

constexpr const char* kBothModes =
    "save the model once after model.train() for 'path' and once after model.eval() for "
    "'eval_path'";

constexpr const char* kSameInBothModes =
    "'mode: both' if only its dropout and norm layers depend on the mode";

std::string stated_mode(const sdk::Settings& settings) {
  return settings.has("mode") ? settings.get<std::string>("mode") : "";
}

/// Whether the graph has switches, and all are set for that mode.
bool switches_agree(const ModeSigns& signs, bool training) {
  return signs.switched_on.empty() != training && signs.switched_off.empty() == training;
}

/// Why the graph is surely not of the wanted mode; empty if it may be.
std::string contradiction(const ModeSigns& signs, bool training) {
  const std::string verdict =
      std::string("the model was saved in ") + (training ? "evaluation" : "training") + " mode";
  if (signs.declared_training) {
    return *signs.declared_training == training ? "" : verdict;
  }
  if (!switches_agree(signs, !training) || signs.follows_mode ||
      signs.fixed_code == FixedCode::none) {
    return "";
  }
  return verdict + " (" +
         (training ? signs.switched_off + " is off)" : signs.switched_on + " is on)");
}

void check_stated_mode(const ModeSigns& signs, const std::string& mode) {
  if (mode != "train" && mode != "eval") {
    return;
  }
  if (const std::string reason = contradiction(signs, mode == "train"); !reason.empty()) {
    throw sdk::ParameterError("mode", reason + ", so 'mode' cannot be " + mode);
  }
}

void check_training(const ModeSigns& signs, const sdk::Settings& settings) {
  const std::string reason = stated_mode(settings) == "eval"
                                 ? "'mode' says that the model was saved in evaluation mode"
                                 : contradiction(signs, true);
  if (!reason.empty()) {
    throw sdk::ParameterError("path", reason + ", so it cannot be trained; " + kBothModes);
  }
}

bool check_lone_evaluation(const ModeSigns& signs, const sdk::Settings& settings) {
  const std::string mode = stated_mode(settings);
  if (signs.fixed_code == FixedCode::none) {
    if (!signs.switched_on.empty()) {
      settings.corrects("a scripted model's constant dropout was switched off");
    }
    return false;
  }
  if (signs.declared_training == false || mode == "eval") {
    return false;
  }
  const bool is_training =
      signs.declared_training == true || mode == "train" || switches_agree(signs, true);
  const std::string if_evaluation =
      is_training ? "" : "'mode: eval' if it was saved after model.eval(), or ";
  if (!signs.obstacle.empty()) {
    throw sdk::ParameterError("path", "the model cannot be evaluated, because it " +
                                          signs.obstacle + " as if in training; " +
                                          (is_training ? "" : "state ") + if_evaluation +
                                          kBothModes);
  }
  const bool is_evaluation =
      !is_training && switches_agree(signs, false) && !signs.hints_at_training;
  if (!is_evaluation && signs.fixed_code == FixedCode::any && mode != "both") {
    throw sdk::ParameterError(
        "path", std::string(is_training ? "the model was saved in training mode"
                                        : "the file does not show the model's mode") +
                    ", and its tests of self.training are fixed, so scores could be wrong; state " +
                    if_evaluation + kSameInBothModes + "; or " + kBothModes);
  }
  return true;
}

}  // namespace

Switch switch_of(std::string_view argument, bool lacks_statistics) {
  if (argument == "train" || argument == "training" || argument == "use_input_stats") {
    return lacks_statistics ? Switch::none : Switch::flag;
  }
  return argument == "dropout_p" ? Switch::rate : Switch::none;
}

sdk::Parameters file_parameters(const std::string& file) {
  return {
      sdk::required<sdk::File>("path", file + ", which also holds the first weights"),
      sdk::optional<sdk::File>("eval_path", "the same model, saved in evaluation mode"),
      sdk::optional<std::string>("mode",
                                 "the mode that `path` was saved in, where the file does not show "
                                 "it; both if only dropout and norm layers depend on it")
          .one_of({"train", "eval", "both"}),
  };
}

void blaming(const std::string& parameter, const std::function<void()>& body) {
  try {
    body();
  } catch (const std::exception& error) {
    // LibTorch appends a C++ backtrace.
    const std::string message = error.what();
    throw sdk::ParameterError(parameter, message.substr(0, message.find("\nException raised")));
  }
}

bool serves_both_modes(const sdk::Settings& settings) {
  return stated_mode(settings) == "both";
}

bool check_modes(const ModeSigns& main, const ModeSigns* evaluation, const sdk::Task& task,
                 const sdk::Settings& settings) {
  check_stated_mode(main, stated_mode(settings));
  if (task.trains) {
    check_training(main, settings);
  }
  if (evaluation == nullptr) {
    return task.evaluates && check_lone_evaluation(main, settings);
  }
  if (const std::string reason = contradiction(*evaluation, false); !reason.empty()) {
    throw sdk::ParameterError("eval_path", reason + "; " + kBothModes);
  }
  return false;
}

}  // namespace packrun::pytorch
