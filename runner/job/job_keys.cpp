#include "runner/job/job_keys.h"

#include <algorithm>

namespace packrun {
namespace {

using Words = std::vector<std::string>;

/// Writes one row of the table.
class Row {
 public:
  Row(std::vector<JobKey>& table, const Condition& only_if, const char* name, ValueType type,
      const char* help)
      : key_(table.emplace_back()) {
    key_.parameter.name = name;
    key_.parameter.help = help;
    key_.parameter.type = type;
    key_.only_if = only_if;
  }

  Row& by_default(const Value& value) { return set(key_.parameter.default_value, value); }
  Row& required() { return set(key_.parameter.required, true); }
  Row& list() { return set(key_.parameter.is_list, true); }
  Row& at_least(double minimum) { return set(key_.parameter.minimum, minimum); }
  Row& at_most(double maximum) { return set(key_.parameter.maximum, maximum); }
  Row& above(double minimum) { return at_least(minimum).set(key_.excludes_minimum, true); }
  Row& below(double maximum) { return at_most(maximum).set(key_.excludes_maximum, true); }
  Row& one_of(const Words& choices) { return set(key_.parameter.choices, choices); }
  Row& first_of(const Words& choices) { return one_of(choices).by_default({choices.front()}); }
  Row& instead_of(const Words& rivals) { return set(key_.rivals, rivals); }
  Row& written_as(Syntax syntax) { return set(key_.syntax, syntax); }
  Row& not_in_id() { return set(key_.in_id, false); }

 private:
  template <typename T>
  Row& set(T& field, const T& value) {
    field = value;
    return *this;
  }

  JobKey& key_;
};

/// Adds rows that share a condition.
struct Section {
  std::vector<JobKey>& table;
  Condition only_if;

  Row add(const char* name, ValueType type, const char* help) const {
    return {table, only_if, name, type, help};
  }
  Row flag(const char* name, bool value, const char* help) const {
    return add(name, ValueType::boolean, help).by_default({value});
  }
  Row integer(const char* name, const char* help) const {
    return add(name, ValueType::integer, help).at_least(0);
  }
  Row real(const char* name, const char* help) const { return add(name, ValueType::real, help); }
  Row text(const char* name, const char* help) const { return add(name, ValueType::text, help); }
  Row path(const char* name, const char* help) const { return add(name, ValueType::path, help); }
};

// Low enough that a count of samples or steps made from them fits in 64 bits.
constexpr double kMaxCount = 1e9;
constexpr double kMaxSteps = 1e15;

void add_general_keys(std::vector<JobKey>& table) {
  const Section all{table};
  all.text("task", "what the job does").first_of({"train", "eval"});
  all.path("model.plugin", "a model plugin's name, or the path of its .so file").required();
  all.path("weights", "a weights file to start from or to evaluate");
  all.text("weights_key", "which of the file's sets of weights to load, such as ema");
  all.text("ignore_hyper_parameters",
           "patterns of the checkpoints' hyper-parameters that do not change the model")
      .list()
      .not_in_id();
  all.text("weights_skip", "patterns of the tensors not to load, such as fc.*").list();
  all.integer("seed", "seeds initial weights, shuffling and dropout").by_default({0});
  all.text("loss", "by default cross_entropy for classes and mse for values")
      .one_of({"cross_entropy", "mse", "mae", "bce", "model"});
  all.text("metrics", "what to measure on each scored split, beside loss and accuracy")
      .list()
      .one_of({"f1_macro", "auroc", "top5", "rmse", "mae", "r2", "perplexity"});
  all.text("precision", "of the arithmetic").first_of({"fp32", "tf32", "bf16"});
  all.flag("deterministic", true, "use only kernels that repeat exactly");
  all.integer("threads", "CPU threads for this job").by_default({1}).at_least(1).at_most(1024);
  all.text("device", "where to run; auto is a GPU if there is one")
      .first_of({"auto", "cpu", "cuda", "any"})
      .not_in_id();
  all.text("share", "whether the job may share a GPU").first_of({"auto", "never"}).not_in_id();
  all.text("fuse", "whether training may be fused").first_of({"auto", "never"}).not_in_id();
  all.flag("save.predictions", false, "keep the model's outputs in the results").not_in_id();
}

/// Each states that what validation would take for a mistake is meant. None changes a result.
void add_intent_keys(std::vector<JobKey>& table) {
  const auto intent = [&](const char* name, const char* help) {
    Section{table}.add(name, ValueType::boolean, help).not_in_id();
  };
  intent("same_start", "the seeds of this job are meant to start from the same weights");
  intent("untrained", "tensors that are neither loaded nor trained are meant to be used");
  intent("stochastic_eval", "a C++ model is meant to keep layers in training mode when scored");
  intent("bidirectional", "the model's own loss allows for its seeing later positions");
}

void add_failure_keys(std::vector<JobKey>& table) {
  const Section all{table};
  const auto duration = [&](const char* name, const char* help) {
    return all.real(name, help).above(0).written_as(Syntax::duration).not_in_id();
  };
  all.integer("retries", "how often a job that fails is tried again")
      .by_default({0})
      .at_most(1000)
      .not_in_id();
  duration("timeout", "the longest that the job may run");
  duration("hang_timeout", "the longest that one step, or loading, may take").by_default({600.0});
  duration("checkpoint_every", "how often the job's state is saved").by_default({300.0});
}

void add_dataset_keys(std::vector<JobKey>& table) {
  const Section all{table};
  all.text("dataset", "the name of an entry of 'datasets'").not_in_id();
  all.path("dataset.plugin", "a dataset plugin's name, or the path of its .so file").required();
  all.real("dataset.val_fraction", "share of the training split to hold out for validation")
      .by_default({0.0})
      .at_least(0)
      .below(1);
  all.integer("dataset.folds", "how many parts the training split is cut into, to cross-validate")
      .at_least(2)
      .at_most(kMaxCount);
  all.integer("dataset.fold", "the part that is held out for validation, from 0")
      .at_most(kMaxCount);
  all.integer("dataset.split_seed", "chooses the samples that are held out").by_default({0});
  all.text("dataset.normalize", "how inputs are scaled; by default unit for bytes, else none")
      .one_of({"unit", "standard", "none"})
      .instead_of({"dataset.normalize.divisor", "dataset.normalize.mean", "dataset.normalize.std"});
  all.real("dataset.normalize.divisor", "divides the input first; by default 255 for bytes, else 1")
      .at_least(1e-30)
      .at_most(1e30)
      .instead_of({"dataset.normalize"});
  all.real("dataset.normalize.mean", "subtracted from each channel")
      .list()
      .instead_of({"dataset.normalize"});
  all.real("dataset.normalize.std", "divides each channel")
      .list()
      .above(0)
      .instead_of({"dataset.normalize"});
  all.flag("dataset.normalize_y", false, "standardise the target by the training split");
  all.text("dataset.target", "what y holds, or input for an autoencoder; by default it is inferred")
      .one_of({"classes", "values", "input"});
  all.integer("dataset.classes", "the number of classes; by default it is inferred")
      .at_least(2)
      .at_most(kMaxCount);
  all.flag("dataset.channels_last", false, "samples are stored as height x width x channels");
  all.add("dataset.allow_overlap", ValueType::boolean,
          "val or test is meant to hold samples that were trained on")
      .not_in_id();
}

void add_batch_size(const Section& section, const Value& default_value) {
  section.integer("batch_size", "samples in a step; auto, for evaluation, lets packrun choose")
      .by_default(default_value)
      .at_least(1)
      .at_most(kMaxCount)
      .written_as(Syntax::or_auto);
}

void add_task_keys(std::vector<JobKey>& table) {
  const Section eval{table, {"task", {"eval"}}};
  add_batch_size(eval, {"auto"});
  eval.text("split", "the split to score").first_of({"test", "val", "train"});

  const Section train{table, {"task", {"train"}}};
  add_batch_size(train, {32});
  train.integer("epochs", "passes over the training split")
      .by_default({1})
      .at_least(1)
      .at_most(kMaxCount)
      .instead_of({"steps"});
  train.integer("steps", "optimizer steps, in place of epochs")
      .at_least(1)
      .at_most(kMaxSteps)
      .instead_of({"epochs"});
  train.flag("shuffle", true, "put the samples in a new order each epoch");
  train.integer("validate_every", "how often to score the validation split")
      .by_default({"1 epoch"})
      .at_least(1)
      .at_most(kMaxCount)
      .written_as(Syntax::interval);
  train.text("trainable", "patterns of the only tensors to train, such as fc.*").list();
  train.real("clip_grad_norm", "the largest norm of all gradients together").above(0);
  train.integer("augment.crop_padding", "pad images by this much, then crop at random")
      .by_default({0})
      .at_most(4096);
  train.flag("augment.flip", false, "mirror half of the images left to right");
  train.text("save.weights", "which weights to keep")
      .first_of({"none", "last", "best"})
      .not_in_id();
  train.text("optimizer.name", "the optimizer").first_of({"adam", "adamw", "sgd"});
  train.text("schedule.name", "how the learning rate changes")
      .first_of({"constant", "step", "cosine"});
  train.integer("schedule.warmup_steps", "steps over which the learning rate rises")
      .by_default({0})
      .at_most(kMaxSteps);

  const Section step{table, {"schedule.name", {"step"}}};
  step.integer("schedule.every", "how often the learning rate is multiplied by gamma")
      .required()
      .at_least(1)
      .at_most(kMaxCount)
      .written_as(Syntax::interval);
  step.real("schedule.gamma", "multiplies the learning rate").by_default({0.1}).at_least(0);
}

void add_early_stop_keys(std::vector<JobKey>& table) {
  Section{table, {"task", {"train"}}}
      .text("early_stop.method", "how to decide that a job has trained enough")
      .first_of({"none", "patience", "asha"});
  for (const Condition& use : {Condition{"early_stop.method", {"patience", "asha"}},
                               Condition{"save.weights", {"best"}}}) {
    Section{table, use}
        .text("early_stop.metric", "what to judge by; max: or min: before it says which is better")
        .by_default({"val_loss"});
  }

  const Section patience{table, {"early_stop.method", {"patience"}}};
  patience.integer("early_stop.patience", "validations in a row that may bring no improvement")
      .required()
      .at_least(1)
      .at_most(kMaxCount);
  patience.real("early_stop.min_delta", "what an improvement must exceed")
      .by_default({0.0})
      .at_least(0);

  const Section asha{table, {"early_stop.method", {"asha"}}};
  asha.real("early_stop.min_epochs", "when jobs are first compared")
      .by_default({1.0})
      .above(0)
      .at_most(kMaxCount);
  asha.integer("early_stop.reduction", "one job in this many goes on from each comparison")
      .by_default({3})
      .at_least(2)
      .at_most(kMaxCount);
}

// The names and defaults are PyTorch's.
void add_optimizer_keys(std::vector<JobKey>& table) {
  const auto optimizers = [&](const Words& names) {
    return Section{table, {"optimizer.name", names}};
  };
  const Section any = optimizers({"adam", "adamw", "sgd"});
  any.real("optimizer.lr", "the learning rate").by_default({1e-3}).at_least(0);
  any.flag("optimizer.maximize", false, "climb the loss instead of descending it");
  optimizers({"adam", "sgd"})
      .real("optimizer.weight_decay", "the L2 penalty")
      .by_default({0.0})
      .at_least(0);
  optimizers({"adamw"})
      .real("optimizer.weight_decay", "the decoupled weight decay")
      .by_default({0.01})
      .at_least(0);

  const Section sgd = optimizers({"sgd"});
  sgd.real("optimizer.momentum", "the momentum factor").by_default({0.0}).at_least(0);
  sgd.real("optimizer.dampening", "dampens the momentum").by_default({0.0});
  sgd.flag("optimizer.nesterov", false, "use Nesterov momentum");

  const Section adam = optimizers({"adam", "adamw"});
  adam.real("optimizer.betas", "decay rates of the gradient's mean and of its square's")
      .list()
      .by_default({Value::List{Value{0.9}, Value{0.999}}})
      .at_least(0)
      .below(1);
  adam.real("optimizer.eps", "added to the denominator").by_default({1e-8}).at_least(0);
  adam.flag("optimizer.amsgrad", false, "use the AMSGrad variant");
}

}  // namespace

const std::vector<JobKey>& job_keys() {
  static const std::vector<JobKey> table = [] {
    std::vector<JobKey> rows;
    add_general_keys(rows);
    add_intent_keys(rows);
    add_failure_keys(rows);
    add_dataset_keys(rows);
    add_task_keys(rows);
    add_optimizer_keys(rows);
    add_early_stop_keys(rows);
    return rows;
  }();
  return table;
}

const JobKey* find_job_key(std::string_view name) {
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
