// What cross entropy makes of class labels, as PyTorch defines it.
#pragma once

#include <cstdint>

#include "runner/worker/kernels/portable.h"

namespace packrun::kernels {

struct LabelRule {
  const float* weights = nullptr;  ///< on the device
  int weight_count = 0;            ///< any later class weighs 1
  float weight_sum = 0;            ///< of those that it has
  float smoothing = 0;
  int64_t ignored = -100;

  PACKRUN_PORTABLE float class_weight(int64_t index) const {
    return index < weight_count ? weights[index] : 1;
  }
  /// Over a batch, these add up to what its loss is divided by.
  PACKRUN_PORTABLE float weight_of(int64_t label) const {
    return label == ignored ? 0 : class_weight(label);
  }
};

/// What the log probability of each class counts for in the loss of one row of logits.
class RowTarget {
 public:
  /// Mixup gives the row `own_share` of its own label, and the rest of its partner's.
  PACKRUN_PORTABLE RowTarget(const LabelRule& rule, int classes, int64_t own, int64_t partner,
                             float own_share)
      : rule_(rule),
        own_(part_of(rule, own, own_share)),
        partner_(part_of(rule, partner, 1 - own_share)),
        spread_((own_.share + partner_.share) * rule.smoothing / static_cast<float>(classes)),
        total_(own_.mass + partner_.mass +
               spread_ * (rule.weight_sum + static_cast<float>(classes - rule.weight_count))) {}

  PACKRUN_PORTABLE bool is_smoothed() const { return spread_ > 0; }

  /// The loss is the first, plus if it is smoothed the second for each class. Softmax is that of
  /// the logits less `largest`, whose exponentials add up to exp(`log_total`).
  template <typename Real>
  PACKRUN_PORTABLE Real loss_at_labels(const float* logits, float largest, Real log_total) const {
    return (own_.mass > 0 ? own_.mass * (log_total - (logits[own_.label] - largest)) : 0) +
           (partner_.mass > 0 ? partner_.mass * (log_total - (logits[partner_.label] - largest))
                              : 0);
  }
  /// What the negative log probability of a class is multiplied by.
  PACKRUN_PORTABLE float spread_at(int index) const { return spread_ * rule_.class_weight(index); }

  PACKRUN_PORTABLE float gradient(int index, float probability) const {
    return probability * total_ -
           ((index == own_.label ? own_.mass : 0) + (index == partner_.label ? partner_.mass : 0) +
            (is_smoothed() ? spread_at(index) : 0));
  }

  /// How much of a right answer it is.
  PACKRUN_PORTABLE float credit(int64_t predicted) const {
    return (predicted == own_.label ? own_.share : 0) +
           (predicted == partner_.label ? partner_.share : 0);
  }

 private:
  struct Part {
    int64_t label;
    float share;
    float mass;
  };

  PACKRUN_PORTABLE static Part part_of(const LabelRule& rule, int64_t label, float share) {
    return {label, label == rule.ignored ? 0 : share,
            share * (1 - rule.smoothing) * rule.weight_of(label)};
  }

  LabelRule rule_;
  Part own_;
  Part partner_;
  float spread_;
  float total_;
};

}  // namespace packrun::kernels
