#include "runner/job/job_keys.h"

#include <algorithm>

#include "runner/job/setting_views.h"

namespace packrun {
namespace {

using enum Effects;
using Words = std::vector<std::string>;

/// Writes one row of the table.
class Row {
 public:
  explicit Row(JobKey& key) : key_(key) {}

  Row& by_default(const Value& value) { return set(key_.parameter.default_value, value); }
  Row& required() { return set(key_.parameter.required, true); }
  Row& required_if(const Condition& condition) {
    return required().set(key_.required_if, condition);
  }
  Row& list() { return set(key_.parameter.is_list, true); }
  Row& at_least(double minimum) { return set(key_.parameter.minimum, minimum); }
  Row& at_most(double maximum) { return set(key_.parameter.maximum, maximum); }
  Row& between(double minimum, double maximum) { return at_least(minimum).at_most(maximum); }
  Row& above(double minimum) { return at_least(minimum).set(key_.excludes_minimum, true); }
  Row& below(double maximum) { return at_most(maximum).set(key_.excludes_maximum, true); }
  Row& one_of(const Words& choices) { return set(key_.parameter.choices, choices); }
  Row& first_of(const Words& choices) { return one_of(choices).by_default({choices.front()}); }
  Row& instead_of(const Words& rivals) { return set(key_.rivals, rivals); }
  Row& written_as(Syntax syntax) { return set(key_.syntax, syntax); }
  Row& not_in_id() { return set(key_.in_id, false); }
  Row& rank(int place) { return set(key_.rank, place); }

 private:
  template <typename T>
  Row& set(T& field, const T& value) {
    field = value;
    return *this;
  }

  JobKey& key_;
};

/// Adds rows that share a condition. No row can be added without what it affects.
struct Section {
  std::vector<JobKey>& table;
  Condition only_if;

  Row add(const char* name, Effects affects, ValueType type, const char* help) const {
    return Row(table.emplace_back(JobKey{.parameter = {.name = name, .help = help, .type = type},
                                         .affects = affects,
                                         .only_if = only_if}));
  }
  Row flag(const char* name, Effects affects, bool value, const char* help) const {
    return add(name, affects, ValueType::boolean, help).by_default({value});
  }
  Row integer(const char* name, Effects affects, const char* help) const {
    return add(name, affects, ValueType::integer, help).at_least(0);
  }
  Row real(const char* name, Effects affects, const char* help) const {
    return add(name, affects, ValueType::real, help);
  }
  Row text(const char* name, Effects affects, const char* help) const {
    return add(name, affects, ValueType::text, help);
  }
  Row path(const char* name, Effects affects, const char* help) const {
    return add(name, affects, ValueType::path, help);
  }
};

// Its row stands for every key in its group.
constexpr const char* kAnyTag = "tags.NAME";

// Low enough that a count of samples or steps made from them fits in 64 bits.
constexpr double kMaxCount = 1e9;
constexpr double kMaxSteps = 1e15;

Condition with_plugins() {
  return {"task", {"train", "eval"}};
}

void add_general_keys(std::vector<JobKey>& table) {
  const Section all{table};
  all.text("task", kernels | model, "what the job does")
      .first_of({"train", "eval", "command"})
      .rank(1);
  all.path("model.plugin", kernels | model | validation,
           "a model plugin's name, or the path of its .so file")
      .required_if(with_plugins())
      .rank(2);
  all.path("weights", validation, "a weights file to start from or to evaluate");
  all.text("weights_key", validation, "which of the file's sets of weights to load, such as ema");
  all.text("ignore_hyper_parameters", nothing,
           "patterns of the checkpoints' hyper-parameters that do not change the model")
      .list()
      .not_in_id();
  all.text("weights_skip", validation, "patterns of the tensors not to load, such as fc.*").list();
  all.integer("seed", model, "seeds initial weights, shuffling and dropout").by_default({0});
  all.text("loss", kernels | model, "by default cross_entropy for classes and mse for values")
      .one_of({"cross_entropy", "mse", "mae", "bce", "model"})
      .rank(6);
  all.text("metrics", kernels, "what to measure on each scored split, beside loss and accuracy")
      .list()
      .one_of({"f1_macro", "auroc", "top5", "rmse", "mae", "r2", "perplexity", "f1",
               "average_precision", "miou", "dice"})
      .rank(16);
  all.real("label_smoothing", kernels, "the share of each label that is spread over all classes")
      .by_default({0.0})
      .between(0, 1);
  all.real("class_weights", kernels, "what each class weighs in cross entropy")
      .list()
      .at_least(0)
      .written_as(Syntax::or_balanced);
  all.add("ignore_index", data, ValueType::integer, "the label that the loss and metrics skip")
      .by_default({kUsualIgnoredLabel});
  all.text("precision", kernels, "of the arithmetic").first_of({"fp32", "tf32", "bf16"}).rank(4);
  all.flag("deterministic", kernels, true, "use only kernels that repeat exactly").rank(5);
  all.integer("threads", kernels, "CPU threads for this job")
      .by_default({1})
      .between(1, 1024)
      .rank(13);
  all.text("device", nothing, "where to run; auto is a GPU if there is one")
      .first_of({"auto", "cpu", "cuda", "any"})
      .not_in_id();
  all.text("share", nothing, "whether the job may share a GPU")
      .first_of({"auto", "never"})
      .not_in_id();
  all.text("fuse", kernels, "whether training may be fused")
      .first_of({"auto", "never"})
      .not_in_id()
      .rank(14);
  all.text("compile", kernels, "whether a model in Python or an export runs through torch.compile")
      .first_of({"auto", "always", "never"})
      .not_in_id();
  all.flag("save.predictions", validation, false, "keep the model's outputs in the results")
      .not_in_id();
  all.text(kAnyTag, nothing, "a free label, which becomes a column")
      .written_as(Syntax::label)
      .not_in_id();
}

/// Each states that what validation would take for a mistake is meant. None changes a result.
void add_intent_keys(std::vector<JobKey>& table) {
  const auto intent = [&](const char* name, Effects affects, const char* help) {
    Section{table}.add(name, affects, ValueType::boolean, help).not_in_id();
  };
  intent("same_start", nothing, "the seeds of this job are meant to start from the same weights");
  intent("untrained", validation,
         "tensors that are neither loaded nor trained are meant to be used");
  intent("stochastic_eval", validation,
         "a C++ model is meant to keep layers in training mode when scored");
  intent("bidirectional", validation, "the model's own loss allows for its seeing later positions");
}

void add_failure_keys(std::vector<JobKey>& table) {
  const Section all{table};
  const auto duration = [&](const char* name, const char* help) {
    return all.real(name, nothing, help).above(0).written_as(Syntax::duration).not_in_id();
  };
  all.integer("retries", nothing, "how often a job that fails is tried again")
      .by_default({0})
      .at_most(1000)
      .not_in_id();
  duration("timeout", "the longest that the job may run");
  duration("hang_timeout", "the longest that one step, or loading, may take")
      .by_default({RunLimits::kDefaultHangSeconds});
  duration("checkpoint_every", "how often the job's state is saved").by_default({300.0});
}

void add_command_keys(std::vector<JobKey>& table) {
  Section{table}
      .integer("gpus", kernels, "whole GPUs of one node, for a command or a model in Python")
      .between(1, 1024);
  for (JobKey& key : table) {
    const Words shared{"task",    "seed",    "threads", "device", "share",
                       "retries", "timeout", "gpus",    kAnyTag};
    key.suits_commands = key.suits_commands || std::ranges::count(shared, key.parameter.name) > 0;
  }
  const Section command{table, {"task", {"command"}}};
  command.text("command", nothing, "a program and its arguments, with placeholders such as {seed}")
      .list()
      .required()
      .written_as(Syntax::command);
  command.text("params.NAME", nothing, "the value of the placeholder {params.NAME}")
      .written_as(Syntax::param);
  command.text("env.NAME", nothing, "an environment variable");
  command.text("inputs", nothing, "further files, folders or patterns that the result depends on")
      .list()
      .not_in_id();
  command.text("outputs", nothing, "patterns of files that the command names, but writes")
      .list()
      .not_in_id();
  command.real("hang_timeout", nothing, "the longest that it may print and log nothing")
      .above(0)
      .written_as(Syntax::duration)
      .not_in_id();
}

void add_dataset_keys(std::vector<JobKey>& table) {
  const Section all{table};
  all.text("dataset", nothing, "the name of an entry of 'datasets'").not_in_id();
  all.path("dataset.plugin", data, "a dataset plugin's name, or the path of its .so file")
      .required_if(with_plugins());
  all.real("dataset.val_fraction", data, "share of the training split to hold out for validation")
      .by_default({0.0})
      .at_least(0)
      .below(1);
  all.integer("dataset.folds", data,
              "how many parts the training split is cut into, to cross-validate")
      .between(2, kMaxCount);
  all.integer("dataset.fold", data, "the part that is held out for validation, from 0")
      .at_most(kMaxCount);
  all.integer("dataset.split_seed", data, "chooses the samples that are held out").by_default({0});
  all.text("dataset.group", data, "the column or field whose equal values are held out together");
  all.text("dataset.time", data, "the column or field by which the latest samples are held out");
  all.text("dataset.normalize", data, "how inputs are scaled; by default unit for bytes, else none")
      .one_of({"unit", "standard", "none"})
      .instead_of({"dataset.normalize.divisor", "dataset.normalize.mean", "dataset.normalize.std"});
  all.real("dataset.normalize.divisor", data,
           "divides the input first; by default 255 for bytes, else 1")
      .between(1e-30, 1e30)
      .instead_of({"dataset.normalize"});
  all.real("dataset.normalize.mean", data, "subtracted from each channel")
      .list()
      .instead_of({"dataset.normalize"});
  all.real("dataset.normalize.std", data, "divides each channel")
      .list()
      .above(0)
      .instead_of({"dataset.normalize"});
  all.flag("dataset.normalize_y", data, false, "standardise the target by the training split");
  all.text("dataset.target", data,
           "what y holds, or input for an autoencoder; by default it is inferred")
      .one_of({"classes", "values", "input"});
  all.integer("dataset.classes", data, "the number of classes; by default it is inferred")
      .between(2, kMaxCount);
  all.flag("dataset.channels_last", data, false, "samples are stored as height x width x channels");
  all.add("dataset.allow_overlap", data, ValueType::boolean,
          "val or test is meant to hold samples that were trained on")
      .not_in_id();
}

void add_batch_size(const Section& section, const Value& default_value) {
  section
      .integer("batch_size", kernels,
               "samples in a step; auto, for evaluation, lets packrun choose")
      .by_default(default_value)
      .between(1, kMaxCount)
      .written_as(Syntax::or_auto)
      .rank(3);
}

void add_task_keys(std::vector<JobKey>& table) {
  const Section eval{table, {"task", {"eval"}}};
  add_batch_size(eval, {"auto"});
  eval.text("split", validation, "the split to score").first_of({"test", "val", "train"});

  const Section train{table, {"task", {"train"}}};
  add_batch_size(train, {32});
  train.integer("epochs", validation, "passes over the training split")
      .by_default({1})
      .between(1, kMaxCount)
      .instead_of({"steps"});
  train.integer("steps", validation, "optimizer steps, in place of epochs")
      .between(1, kMaxSteps)
      .instead_of({"epochs"});
  train.flag("shuffle", nothing, true, "put the samples in a new order each epoch");
  train.flag("drop_last", validation, false, "leave out an epoch's last batch if it is short");
  train.integer("accumulate", kernels, "batches in an optimizer step")
      .by_default({1})
      .between(1, kMaxCount);
  train.real("ema", kernels, "the decay of averaged weights, which are scored and saved")
      .at_least(0)
      .below(1);
  train.integer("validate_every", validation, "how often to score the validation split")
      .by_default({"1 epoch"})
      .between(1, kMaxCount)
      .written_as(Syntax::interval);
  train.text("trainable", kernels, "patterns of the only tensors to train, such as fc.*")
      .list()
      .rank(17);
  train.real("clip_grad_norm", kernels, "the largest norm of all gradients together")
      .above(0)
      .rank(12);
  train.integer("augment.crop_padding", kernels, "pad images by this much, then crop at random")
      .by_default({0})
      .at_most(4096)
      .rank(7);
  train.flag("augment.flip", kernels, false, "mirror half of the images left to right").rank(8);
  train.real("augment.mixup", kernels, "the alpha of mixup's beta distribution")
      .by_default({0.0})
      .between(0, 1000);
  train.text("save.weights", validation, "which weights to keep")
      .first_of({"none", "last", "best"})
      .not_in_id();
  train.text("save.only", nothing, "keep only the tensors that train")
      .one_of({"trainable"})
      .not_in_id();
  train.text("optimizer.name", kernels, "the optimizer").first_of({"adam", "adamw", "sgd"}).rank(9);
  train.text("schedule.name", nothing, "how the learning rate changes")
      .first_of({"constant", "step", "cosine", "linear", "plateau"});
  train.integer("schedule.warmup_steps", nothing, "steps over which the learning rate rises")
      .by_default({0})
      .at_most(kMaxSteps);

  const Section step{table, {"schedule.name", {"step"}}};
  step.integer("schedule.every", nothing, "how often the learning rate is multiplied by gamma")
      .required()
      .between(1, kMaxCount)
      .written_as(Syntax::interval);
  step.real("schedule.gamma", nothing, "multiplies the learning rate")
      .by_default({0.1})
      .at_least(0);
}

void add_early_stop_keys(std::vector<JobKey>& table) {
  Section{table, {"task", {"train", "command"}}}
      .text("early_stop.method", nothing, "how to decide that a job has trained enough")
      .first_of({"none", "patience", "asha"});
  for (const Condition& use :
       {Condition{"early_stop.method", {"patience", "asha"}}, Condition{"save.weights", {"best"}},
        Condition{"schedule.name", {"plateau"}}}) {
    Section{table, use}
        .text("early_stop.metric", validation,
              "what to judge by; max: or min: before it says which is better")
        .by_default({"val_loss"});
  }

  const Section patience{table, {"early_stop.method", {"patience"}}};
  patience
      .integer("early_stop.patience", nothing, "validations in a row that may bring no improvement")
      .required()
      .between(1, kMaxCount);
  patience.real("early_stop.min_delta", nothing, "what an improvement must exceed")
      .by_default({0.0})
      .at_least(0);

  const Section asha{table, {"early_stop.method", {"asha"}}};
  asha.real("early_stop.min_epochs", nothing, "when jobs are first compared")
      .by_default({1.0})
      .above(0)
      .at_most(kMaxCount);
  asha.integer("early_stop.reduction", nothing, "one job in this many goes on from each comparison")
      .by_default({3})
      .between(2, kMaxCount);
}

// The names and defaults are those of PyTorch's ReduceLROnPlateau.
void add_plateau_keys(std::vector<JobKey>& table) {
  const Section plateau{table, {"schedule.name", {"plateau"}}};
  plateau
      .integer("schedule.patience", validation,
               "validations in a row that may bring no improvement before the rate is cut")
      .by_default({10})
      .at_most(kMaxCount);
  plateau.real("schedule.factor", nothing, "multiplies the learning rate at a plateau")
      .by_default({0.1})
      .at_least(0)
      .below(1);
}

// The names and defaults are PyTorch's.
void add_optimizer_keys(std::vector<JobKey>& table) {
  const auto optimizers = [&](const Words& names) {
    return Section{table, {"optimizer.name", names}};
  };
  const Section any = optimizers({"adam", "adamw", "sgd"});
  any.real("optimizer.lr", nothing, "the learning rate").by_default({1e-3}).at_least(0);
  any.flag("optimizer.maximize", nothing, false, "climb the loss instead of descending it");
  any.text("optimizer.groups", kernels, "parameters that have an lr or a weight_decay of their own")
      .written_as(Syntax::groups);
  optimizers({"adam", "sgd"})
      .real("optimizer.weight_decay", nothing, "the L2 penalty")
      .by_default({0.0})
      .at_least(0);
  optimizers({"adamw"})
      .real("optimizer.weight_decay", nothing, "the decoupled weight decay")
      .by_default({0.01})
      .at_least(0);

  const Section sgd = optimizers({"sgd"});
  sgd.real("optimizer.momentum", kernels, "the momentum factor")
      .by_default({0.0})
      .at_least(0)
      .rank(10);
  sgd.real("optimizer.dampening", nothing, "dampens the momentum").by_default({0.0});
  sgd.flag("optimizer.nesterov", nothing, false, "use Nesterov momentum");

  const Section adam = optimizers({"adam", "adamw"});
  adam.real("optimizer.betas", nothing, "decay rates of the gradient's mean and of its square's")
      .list()
      .by_default({Value::List{Value{0.9}, Value{0.999}}})
      .at_least(0)
      .below(1);
  adam.real("optimizer.eps", kernels, "added to the denominator")
      .by_default({1e-8})
      .at_least(0)
      .rank(15);
  adam.flag("optimizer.amsgrad", kernels, false, "use the AMSGrad variant").rank(11);
}

}  // namespace

const std::vector<JobKey>& job_keys() {
  static const std::vector<JobKey> table = [] {
    std::vector<JobKey> rows;
    add_general_keys(rows);
    add_intent_keys(rows);
    add_failure_keys(rows);
    add_command_keys(rows);
    add_dataset_keys(rows);
    add_task_keys(rows);
    add_optimizer_keys(rows);
    add_early_stop_keys(rows);
    add_plateau_keys(rows);
    return rows;
  }();
  return table;
}

std::set<KeyPattern> keys_affecting(Effects effect) {
  std::set<KeyPattern> keys;
  if (effect == validation) {
    keys.insert({.name = "from", .is_prefix = true});  // it stands for weights that are yet to come
  }
  for (const JobKey& key : job_keys()) {
    const std::string& name = key.parameter.name;
    const auto covers_it = [&](const KeyPattern& known) { return known.covers(name); };
    if ((key.affects | effect) == key.affects && std::ranges::none_of(keys, covers_it)) {
      const bool is_plugin = name.ends_with(".plugin");
      keys.insert({key.rank, is_plugin ? name.substr(0, name.find('.') + 1) : name, is_plugin});
    }
  }
  return keys;
}

bool JobKey::is_required(const Settings& settings) const {
  return parameter.required &&
         (required_if.selector.empty() ||
          std::ranges::count(required_if.values,
                             settings.get_or<std::string>(required_if.selector, "")) > 0);
}

const JobKey* find_job_key(std::string_view name) {
  name = is_within(name, "tags") ? kAnyTag : name;
  const auto found = std::ranges::find_if(
      job_keys(), [&](const JobKey& key) { return key.parameter.name == name; });
  return found == job_keys().end() ? nullptr : &*found;
}

std::string spelt_out(const std::string& name) {
  if (name == "model" || name == "dataset") {
    return name + ".plugin";
  }
  if (name == "optimizer" || name == "schedule") {
    return name + ".name";
  }
  return name == "early_stop" ? name + ".method" : name;
}

}  // namespace packrun
