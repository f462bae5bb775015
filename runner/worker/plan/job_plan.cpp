#include "runner/worker/plan/job_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <set>
#include <span>

#include "runner/worker/plan/setting_error.h"

namespace packrun::worker {
namespace {

using kernels::Schedule;
using kernels::UpdateRule;

/// `names` are in the order of the enumeration. The manifest has refused any other text.
template <typename Enum>
Enum choice(const Settings& settings, std::string_view key,
            std::initializer_list<std::string_view> names) {
  const auto* found = std::find(names.begin(), names.end(), settings.get<std::string>(key));
  return static_cast<Enum>(found - names.begin());
}

int64_t checked_product(int64_t epochs, int64_t steps_per_epoch, const std::string& key) {
  constexpr int64_t kMostSteps = int64_t{1} << 48;
  if (epochs > kMostSteps / steps_per_epoch) {
    throw SettingError(key, fmt::format("{} comes to more than {} steps", key, kMostSteps));
  }
  return epochs * steps_per_epoch;
}

int64_t interval_steps(const Settings& settings, const std::string& key, int64_t steps_per_epoch) {
  const auto& text = settings.get<std::string>(key);
  const bool in_epochs = text.find("epoch") != std::string::npos;
  return checked_product(std::stoll(text), in_epochs ? steps_per_epoch : 1, key);
}

/// It depends on the data's shape alone, so that results do not vary with free memory.
int64_t automatic_batch_size(const DataDescription& data) {
  constexpr int64_t kInputNumbers = int64_t{1} << 21;
  constexpr int64_t kNumbersPerId = 256;  // a model widens each id into a vector
  constexpr int64_t kLargest = 1024;
  int64_t numbers = 1;
  for (const FieldDescription& field : data.inputs) {
    numbers += field.elements() * (field.storage == kernels::Storage::integers ? kNumbersPerId : 1);
  }
  const int64_t fitting = std::clamp<int64_t>(kInputNumbers / numbers, 1, kLargest);
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(fitting)));
}

UpdateRule read_update_rule(const Settings& settings, const PhasePlan& training) {
  UpdateRule rule;
  rule.method = choice<UpdateRule::Method>(settings, "optimizer.name", {"sgd", "adam", "adamw"});
  rule.learning_rate = settings.get<double>("optimizer.lr");
  rule.weight_decay = settings.get<double>("optimizer.weight_decay");
  rule.maximize = settings.get<bool>("optimizer.maximize");
  rule.max_gradient_norm = settings.get_or("clip_grad_norm", 0.0);
  if (rule.method == UpdateRule::Method::sgd) {
    rule.momentum = settings.get<double>("optimizer.momentum");
    rule.dampening = settings.get<double>("optimizer.dampening");
    rule.nesterov = settings.get<bool>("optimizer.nesterov");
  } else {
    const auto& betas = settings.get<Value::List>("optimizer.betas");
    rule.momentum = betas.at(0).as<double>();
    rule.beta2 = betas.at(1).as<double>();
    rule.epsilon = settings.get<double>("optimizer.eps");
    rule.amsgrad = settings.get<bool>("optimizer.amsgrad");
  }
  Schedule& schedule = rule.schedule;
  schedule.shape =
      choice<Schedule::Shape>(settings, "schedule.name", {"constant", "step", "cosine"});
  schedule.warmup_steps = settings.get<int64_t>("schedule.warmup_steps");
  schedule.total_steps = training.batches;
  if (schedule.shape == Schedule::Shape::step) {
    schedule.every_steps =
        interval_steps(settings, "schedule.every", training.order.batches_per_pass());
    schedule.gamma = settings.get<double>("schedule.gamma");
  }
  return rule;
}

class Planner {
 public:
  Planner(const Settings& settings, const DataDescription& data, JobPlan& plan)
      : settings_(settings), data_(data), plan_(plan) {}

  void plan_evaluation() {
    const auto split = choice<Split>(settings_, "split", {"train", "val", "test"});
    require_samples(split, "split", "give the data set one, or set `split` to one that it has");
    add(Phase::scoring, split);
  }

  void plan_training() {
    require_samples(Split::train, "dataset", "give the data set one, or use `task: eval`");
    PhasePlan& training = add(Phase::training, Split::train);
    training.order.shuffle = settings_.get<bool>("shuffle");
    const int64_t per_epoch = training.order.batches_per_pass();
    training.batches = settings_.has("steps")
                           ? settings_.get<int64_t>("steps")
                           : checked_product(settings_.get<int64_t>("epochs"), per_epoch, "epochs");
    plan_.update = read_update_rule(settings_, training);
    plan_.validate_every_steps = interval_steps(settings_, "validate_every", per_epoch);
    plan_.saved_weights = choice<SavedWeights>(settings_, "save.weights", {"none", "last", "best"});
    plan_augmentation();

    if (can_score(Split::val)) {
      add(Phase::validation, Split::val).batches *=
          (training.batches + plan_.validate_every_steps - 1) / plan_.validate_every_steps;
    } else if (plan_.saved_weights == SavedWeights::best) {
      throw SettingError("save.weights", "the best weights are chosen on validation data",
                         "give the data set a `val` split or a `val_fraction`, or save `last`");
    } else if (settings_.has("early_stop.metric")) {
      throw SettingError("early_stop", "`early_stop` judges a job each time that it validates",
                         "give the data set a `val` split or a `val_fraction`");
    }
    if (can_score(Split::test) || (plan_.saves_predictions && data_.samples[Split::test] > 0)) {
      add(Phase::scoring, Split::test);
    } else if (plan_.saves_predictions) {
      require_samples(Split::val, "save.predictions", "predictions are of `test`, or else `val`");
      add(Phase::scoring, Split::val);
    }
  }

 private:
  /// A split that lacks the labels that the others have can only be predicted.
  bool can_score(Split split) const {
    return data_.samples[split] > 0 && data_.has_target[split] == data_.has_target[Split::train];
  }

  void require_samples(Split split, const std::string& key, const std::string& remedy) const {
    if (data_.samples[split] == 0) {
      throw SettingError(key, fmt::format("the data set has no `{}` split", name_of(split)),
                         remedy);
    }
  }

  PhasePlan& add(Phase phase, Split split) {
    const Value& wanted = settings_.at("batch_size");
    const int64_t size = wanted.is<int64_t>() ? wanted.as<int64_t>() : automatic_batch_size(data_);
    const int64_t samples = data_.samples[split];
    const kernels::SampleOrder order{samples, std::min(size, samples), false, plan_.seed};
    return plan_.phases[static_cast<size_t>(phase)].emplace(
        PhasePlan{split, order, order.batches_per_pass()});
  }

  void plan_augmentation() {
    const auto padding = settings_.get<int64_t>("augment.crop_padding");
    plan_.flip = settings_.get<bool>("augment.flip");
    if (padding == 0 && !plan_.flip) {
      return;
    }
    const FieldDescription* input = data_.find_input(kInputName);
    if (input == nullptr || input->shape.size() < 2 ||
        input->storage == kernels::Storage::integers) {
      throw SettingError("augment", "`augment` needs an input `x` that holds images",
                         "images are H x W or C x H x W, of bytes or real numbers");
    }
    const int64_t side = std::min(input->shape.back(), *(input->shape.end() - 2));
    if (padding >= side) {
      throw SettingError(
          "augment.crop_padding",
          fmt::format("a padding of {} can crop away all of an image {} across", padding, side),
          "lower it, or set `channels_last: true` on a data set of H x W x C images");
    }
    plan_.crop_padding = static_cast<int>(padding);
  }

  const Settings& settings_;
  const DataDescription& data_;
  JobPlan& plan_;
};

}  // namespace

JobPlan::JobPlan(const Settings& settings, const DataDescription& data)
    : seed(static_cast<uint64_t>(settings.get<int64_t>("seed"))),
      arithmetic{choice<Precision>(settings, "precision", {"fp32", "tf32", "bf16"}),
                 settings.get<bool>("deterministic"),
                 static_cast<int>(settings.get<int64_t>("threads"))},
      loss(settings.get_or<std::string>("loss", "")),
      metrics(settings.texts("metrics")),
      saves_predictions(settings.get<bool>("save.predictions")),
      may_fuse(settings.get<std::string>("fuse") != "never") {
  Planner planner(settings, data, *this);
  if (settings.get<std::string>("task") == "train") {
    planner.plan_training();
  } else {
    planner.plan_evaluation();
  }
}

void JobPlan::widen_scoring(int64_t widest_layer) {
  constexpr int64_t kScoredNumbers = int64_t{1} << 22;
  const int64_t planned = scoring_batches();
  for (std::optional<PhasePlan>& phase : std::span(phases).subspan(1)) {
    if (phase) {
      kernels::SampleOrder& order = phase->order;
      const int64_t passes = phase->batches / order.batches_per_pass();
      order.batch_size = std::clamp(kScoredNumbers / widest_layer, order.batch_size, order.samples);
      phase->batches = passes * order.batches_per_pass();
      scoring_share = static_cast<double>(scoring_batches()) / static_cast<double>(planned);
    }
  }
}

std::vector<int64_t> JobPlan::batch_sizes() const {
  std::set<int64_t> sizes;
  for (const std::optional<PhasePlan>& phase : phases) {
    if (phase) {
      sizes.insert({phase->order.batch_size, phase->last_batch_size()});
    }
  }
  return {sizes.begin(), sizes.end()};
}

}  // namespace packrun::worker
