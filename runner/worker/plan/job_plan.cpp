#include "runner/worker/plan/job_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>
#include <span>

#include "runner/job/python_call.h"
#include "runner/job/setting_views.h"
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

/// The manifest has checked them, and spelt them as JSON.
std::vector<ParameterGroup> read_groups(const Settings& settings, const UpdateRule& rule) {
  std::vector<ParameterGroup> groups;
  for (const nlohmann::json& group :
       nlohmann::json::parse(settings.get_or<std::string>("optimizer.groups", "[]"))) {
    groups.push_back(
        {group.at("match").get<std::vector<std::string>>(),
         {group.value("lr", rule.learning_rate), group.value("weight_decay", rule.weight_decay)}});
  }
  return groups;
}

void read_optimizer(const Settings& settings, UpdateRule& rule) {
  rule.method = choice<UpdateRule::Method>(settings, "optimizer.name", {"sgd", "adam", "adamw"});
  rule.learning_rate = settings.get<double>("optimizer.lr");
  rule.weight_decay = settings.get<double>("optimizer.weight_decay");
  rule.maximize = settings.get<bool>("optimizer.maximize");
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
}

void read_schedule(const Settings& settings, const kernels::Accumulation& accumulation,
                   int64_t steps, Schedule& schedule) {
  schedule.shape = choice<Schedule::Shape>(settings, "schedule.name",
                                           {"constant", "step", "cosine", "linear", "plateau"});
  schedule.warmup_steps = settings.get<int64_t>("schedule.warmup_steps");
  schedule.total_steps = steps;
  if (schedule.shape == Schedule::Shape::step) {
    schedule.every_steps =
        interval_steps(settings, "schedule.every", accumulation.steps_per_pass());
    schedule.gamma = settings.get<double>("schedule.gamma");
  } else if (schedule.shape == Schedule::Shape::plateau) {
    schedule.gamma = settings.get<double>("schedule.factor");
  }
}

/// Either part may come from Python instead.
UpdateRule read_update_rule(const Settings& settings, const kernels::Accumulation& accumulation,
                            int64_t steps) {
  UpdateRule rule;
  rule.accumulation = accumulation;
  if (const double decay = settings.get_or("ema", 0.0); decay > 0) {
    rule.average_share = static_cast<float>(1 - decay);
  }
  rule.max_gradient_norm = settings.get_or("clip_grad_norm", 0.0);
  if (settings.has("optimizer.name")) {
    read_optimizer(settings, rule);
  }
  if (settings.has("schedule.name")) {
    read_schedule(settings, accumulation, steps, rule.schedule);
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
    const DataLoader& loader = data_.loaders[Split::train];
    training.order.shuffle = settings_.get<bool>("shuffle") && loader.may_shuffle;
    training.order.drops_last = settings_.get_or("drop_last", false) || loader.drops_last;
    if (training.order.drops_last && training.order.samples < batch_size(Split::train)) {
      throw SettingError("drop_last",
                         fmt::format("`drop_last` leaves no batch: `train` has only {} samples",
                                     training.order.samples),
                         "lower `batch_size`");
    }
    const int64_t per_pass = training.order.batches_per_pass();
    const kernels::Accumulation accumulation{settings_.get_or<int64_t>("accumulate", 1), per_pass};
    const int64_t per_epoch = accumulation.steps_per_pass();
    const int64_t steps = settings_.has("steps") ? settings_.get<int64_t>("steps")
                                                 : checked_product(settings_.get<int64_t>("epochs"),
                                                                   per_epoch, "epochs");
    if (accumulation.is_used()) {
      checked_product(steps, std::min(accumulation.batches_per_step, per_pass), "accumulate");
    }
    training.batches = accumulation.batches_in(steps);
    plan_.update = read_update_rule(settings_, accumulation, steps);
    plan_.groups = read_groups(settings_, plan_.update);
    plan_.plateau_patience = settings_.get_or<int64_t>("schedule.patience", 0);
    plan_.saves_only_trained = saves_only_trained(settings_);
    plan_.saves_state = saves_state(settings_);
    plan_.validate_every_steps = interval_steps(settings_, "validate_every", per_epoch);
    plan_.saved_weights = choice<SavedWeights>(settings_, "save.weights", {"none", "last", "best"});
    plan_augmentation();
    plan_mixup();

    if (can_score(Split::val)) {
      add(Phase::validation, Split::val).batches *=
          (steps + plan_.validate_every_steps - 1) / plan_.validate_every_steps;
    } else if (plan_.saved_weights == SavedWeights::best) {
      throw SettingError("save.weights", "the best weights are chosen on validation data",
                         "give the data set a `val` split or a `val_fraction`, or save `last`");
    } else if (plan_.update.schedule.shape == Schedule::Shape::plateau) {
      throw SettingError("schedule", "`schedule: plateau` follows the job's validations",
                         "give the data set a `val` split or a `val_fraction`");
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

  void plan_class_weights() {
    const Value* given = settings_.find("class_weights");
    if (given == nullptr) {
      return;
    }
    if (given->is<Value::List>()) {
      for (const Value& weight : given->as<Value::List>()) {
        plan_.class_weights.push_back(weight.as<double>());
      }
    } else if (data_.has_whole_batches && !data_.target && data_.samples[Split::train] > 0) {
      plan_.balances_classes = true;  // of targets that differ in shape, which only Python sees
    } else if (data_.classes == 0 || !data_.has_target[Split::train]) {
      throw SettingError("class_weights",
                         "`class_weights: balanced` counts the class labels of a `train` split, "
                         "and this job has none",
                         "list a weight for each class");
    } else {
      plan_.balances_classes = true;
      plan_.class_weights.assign(static_cast<size_t>(data_.classes), 1);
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

  int64_t batch_size(Split split) const {
    constexpr int64_t kUsualTrainingBatch = 32;
    const Value& wanted = settings_.at("batch_size");
    const DataLoader& loader = data_.loaders[split];
    if (loader.counts_batches && wanted.is<int64_t>()) {
      throw SettingError("batch_size",
                         fmt::format("`{}` decides its batches itself", name_of(split)),
                         "remove `batch_size`");
    }
    if (loader.counts_batches || wanted.is<int64_t>()) {
      return loader.counts_batches ? 1 : wanted.as<int64_t>();
    }
    if (loader.batch_size > 0) {
      return loader.batch_size;
    }
    const bool trains = settings_.get<std::string>("task") == "train";
    return trains || data_.has_whole_batches ? kUsualTrainingBatch : automatic_batch_size(data_);
  }

  PhasePlan& add(Phase phase, Split split) {
    const DataLoader& loader = data_.loaders[split];
    if (loader.is_endless && (phase != Phase::training || !settings_.has("steps"))) {
      throw SettingError(key_of(split),
                         fmt::format("`{}` has no length, and goes on past {} samples",
                                     name_of(split), data_.samples[split]),
                         phase == Phase::training ? "state `steps`, or give it a __len__()"
                                                  : "end it, or give it a __len__()");
    }
    const int64_t size = batch_size(split);
    int64_t samples = data_.samples[split];
    if (phase != Phase::training && loader.drops_last && samples > size) {
      samples -= samples % size;
    }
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

  void plan_mixup() {
    constexpr double kLeastAlpha = 1e-6;  // it never mixes, and a smaller one could overflow
    const double alpha = settings_.get_or("augment.mixup", 0.0);
    if (alpha == 0) {
      return;
    }
    if (data_.has_whole_batches) {
      throw SettingError("augment.mixup",
                         "`augment.mixup` needs samples that are tensors of one shape",
                         "only the data set knows how to mix lengths, masks and padding: do it in "
                         "its `collate_fn`");
    }
    for (const FieldDescription& input : data_.inputs) {
      if (input.storage == kernels::Storage::integers) {
        throw SettingError(
            "augment.mixup",
            fmt::format("`augment.mixup` blends inputs, and `{}` holds ids", input.name),
            "remove it; or, if they are quantities, save them as real numbers");
      }
    }
    plan_.mixup_alpha = static_cast<float>(std::max(alpha, kLeastAlpha));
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
      label_smoothing(settings.get_or("label_smoothing", 0.0)),
      has_classes_first(settings.get_or(kClassesFirstKey, false)),
      saves_predictions(settings.get<bool>("save.predictions")),
      may_fuse(settings.get<std::string>("fuse") != "never"),
      compiles(settings.get_or(kCompiledKey, false)),
      is_channels_last(settings.get_or(kChannelsLastKey, false)) {
  if (data.has_whole_batches && !is_python(settings, "model")) {
    throw SettingError("dataset",
                       "its batches differ in shape or hold more than tensors, which only a model "
                       "in Python can take");
  }
  Planner planner(settings, data, *this);
  if (settings.get<std::string>("task") == "train") {
    planner.plan_training();
  } else {
    planner.plan_evaluation();
  }
  planner.plan_class_weights();
}

void JobPlan::balance_classes(const std::vector<int64_t>& counts) {
  // As scikit-learn's compute_class_weight(). A class that training lacks keeps its 1.
  const auto labels = static_cast<double>(std::reduce(counts.begin(), counts.end()));
  const int64_t present = std::ssize(counts) - std::ranges::count(counts, 0);
  class_weights.assign(counts.size(), 1);
  for (size_t index = 0; index < counts.size(); ++index) {
    if (counts[index] > 0) {
      class_weights[index] = labels / static_cast<double>(present * counts[index]);
    }
  }
}

void JobPlan::widen_scoring(int64_t widest_layer) {
  constexpr int64_t kScoredNumbers = int64_t{1} << 22;
  constexpr int64_t kScoredSamples = int64_t{1} << 16;  // more would only take memory
  const int64_t fitting = std::min(kScoredNumbers / widest_layer, kScoredSamples);
  const int64_t planned = scoring_batches();
  for (std::optional<PhasePlan>& phase : std::span(phases).subspan(1)) {
    if (phase) {
      kernels::SampleOrder& order = phase->order;
      const int64_t passes = phase->batches / order.batches_per_pass();
      order.batch_size = std::clamp(fitting, order.batch_size, order.samples);
      phase->batches = passes * order.batches_per_pass();
      scoring_share = static_cast<double>(scoring_batches()) / static_cast<double>(planned);
    }
  }
}

std::string_view JobPlan::method() const {
  if (is_channels_last) {
    return compiles ? "compiled and channels-last" : "channels-last";
  }
  return compiles ? "compiled" : "";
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
