#include "runner/job/metric_goal.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <initializer_list>

namespace packrun {

std::optional<Better> better_of(std::string_view metric) {
  std::string words = "_";
  for (const unsigned char character : metric) {
    words += std::isalnum(character) != 0 ? static_cast<char>(std::tolower(character)) : '_';
  }
  words += '_';
  const auto has_any = [&](std::initializer_list<const char*> known) {
    return std::ranges::any_of(known, [&](const char* word) {
      return words.find(std::string("_") + word + '_') != std::string::npos;
    });
  };
  // These come first, for names such as "top5_error" and "dice_loss".
  if (has_any({"loss", "error", "err", "mse", "rmse", "mae", "mape", "perplexity", "ppl", "nll",
               "kl", "wer", "cer", "ece", "brier", "seconds"})) {
    return Better::lower;
  }
  if (has_any({"accuracy", "acc", "f1", "auroc", "auc", "auprc", "top1", "top5", "r2", "precision",
               "recall", "iou", "miou", "dice", "psnr", "ssim", "bleu", "mcc"})) {
    return Better::higher;
  }
  return std::nullopt;
}

bool is_better(double value, double other, Better better) {
  if (std::isnan(value) || std::isnan(other)) {
    return !std::isnan(value);
  }
  return better == Better::higher ? value > other : value < other;
}

MetricGoal parse_metric_goal(std::string_view text) {
  if (text.starts_with("max:") || text.starts_with("min:")) {
    return {std::string(text.substr(4)), text.starts_with("max:") ? Better::higher : Better::lower};
  }
  return {std::string(text), better_of(text)};
}

bool names_its_split(std::string_view metric) {
  return metric.starts_with("val_") || metric.starts_with("test_") || metric.starts_with("train_");
}

std::string likely_column(std::string logged) {
  std::ranges::replace_if(
      logged, [](unsigned char each) { return std::isalnum(each) == 0; }, '_');
  return names_its_split(logged) ? logged : "val_" + logged;
}

}  // namespace packrun
