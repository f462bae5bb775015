#include "runner/worker/steps/python_course.h"

#include <ATen/core/grad_mode.h>

#include <utility>

#include "runner/worker/device/torch_flags.h"
#include "runner/worker/plan/setting_error.h"
#include "runner/worker/plugin_host/python_plugin.h"

namespace packrun::worker {

PythonCourse::PythonCourse(const JobPlan& plan, const PluginModel& model)
    : plan_(&plan),
      model_(&model),
      job_(model.python()),
      acts_between_steps_(job_->updates || job_->takes_steps) {}

bool PythonCourse::defers_update(Phase phase, int64_t batch) const {
  return job_->updates && phase == Phase::training &&
         !plan_->update.accumulation.role_of(batch).ends_step;
}

bool PythonCourse::has_unlike_steps(Phase phase) const {
  return job_->updates && phase == Phase::training && plan_->update.accumulation.is_used();
}

void PythonCourse::begin(bool replays) {
  if (std::exchange(has_begun_, true)) {
    return;
  }
  replays_ = replays;
  sdk::Tensors tensors = model_->parameters();
  int number = 0;
  for (const at::Tensor& tensor : model_->whole_state()) {
    tensors.add(c10::str("+", number++), tensor);
  }
  apply(plan_->arithmetic);
  job_->object.run("begin", {{"replays", replays}, {"updates", job_->updates}}, tensors);
}

bool PythonCourse::open(Phase phase, int64_t first, int64_t end) {
  was_opened_.at(static_cast<size_t>(phase)) = true;
  apply(plan_->arithmetic);
  return job_->object.run("open", {{"phase", name_of(phase)}, {"first", first}, {"end", end}})
      .value;
}

void PythonCourse::expect(int64_t batch, bool is_capture) {
  batch_ = batch;
  is_capture_ = is_capture;
  has_captured_ = has_captured_ || is_capture;
}

void PythonCourse::announce(Phase phase, int offset) {
  begin(/*replays=*/false);
  if (acts_between_steps_ && !was_opened_.at(static_cast<size_t>(phase))) {
    const PhasePlan& batches = plan_->at(phase);
    open(phase, 0, std::min(batches.batches, batches.order.batches_per_pass()));
  }
  job_->object.run(
      "at", {{"phase", name_of(phase)}, {"batch", batch_ + offset}, {"is_capture", is_capture_}});
}

void PythonCourse::end_batch() const {
  if (replays_) {
    job_->object.run("end_batch");
  }
}

void PythonCourse::update(const BackwardSeed& seed) const {
  if (!seed.output.requires_grad()) {
    throw SettingError("model", "the loss does not depend on any of the model's parameters");
  }
  job_->object.run("update", {}, {{"output", seed.output}, {"gradient", seed.gradient}});
}

void PythonCourse::use_averaged_weights(bool is_wanted) {
  if (job_->updates && plan_->update.average_share > 0 &&
      std::exchange(is_averaged_, is_wanted) != is_wanted) {
    job_->object.ask("use_average", {{"is_wanted", is_wanted}});
  }
}

void PythonCourse::set_plateau_factor(double factor) const {
  job_->object.ask("set_plateau_factor", {{"factor", factor}});
}

Metrics PythonCourse::report(const Milestone& milestone, const Metrics& measured) const {
  const nlohmann::json facts{
      {"validated", milestone.validated},
      {"scored", milestone.scored},
      {"ends_epoch", milestone.ends_epoch},
      {"ends_training", plan_->has(Phase::training) &&
                            milestone.step == plan_->steps_in(plan_->batches(Phase::training))}};
  apply(plan_->arithmetic);
  Metrics logged;
  for (const auto& [name, value] :
       job_->object.run("report", {{"milestone", facts}, {"measured", measured}}).tensors) {
    logged[name] = value.item<double>();
  }
  return logged;
}

void PythonCourse::end_training() const {
  job_->object.run("end_training");
}

void PythonCourse::watch(bool finds_line) const {
  job_->object.run("watch", {{"finds_line", finds_line}});
}

StepChange PythonCourse::changes() const {
  const nlohmann::json found = job_->object.run("changes").value;
  return {found.at("text"), found.at("only_replaces_tensors")};
}

bool PythonCourse::was_compiled() const {
  return plan_->compiles && job_->object.ask("was_compiled").value.get<bool>();
}

std::vector<at::Tensor> PythonCourse::tensors() const {
  std::vector<at::Tensor> found;
  for (const sdk::NamedTensor& each : job_->object.run("tensors").tensors) {
    found.push_back(each.tensor);
  }
  return found;
}

at::Tensor PythonCourse::save(const Timeline::Position& position) const {
  return job_->object.run("save", {{"done", position.done}}).tensors.first();
}

void PythonCourse::restore(const at::Tensor& state) {
  is_averaged_.reset();
  job_->object.run("restore", {}, {{"state", state}});
}

}  // namespace packrun::worker
