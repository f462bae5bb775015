#include "runner/worker/checks/lightning_check.h"

#include <ATen/core/grad_mode.h>

#include "runner/worker/checks/model_checks.h"
#include "runner/worker/plan/setting_error.h"
#include "runner/worker/steps/python_course.h"
#include "runner/worker/steps/split_metrics.h"

namespace packrun::worker {
namespace {

constexpr int64_t kLightningRows = 4;

/// As scikit-learn raises it for a class that does not occur.
bool may_lack_samples(const SettingError& error) {
  const std::string_view message = error.what();
  return message.starts_with("ValueError") || message.starts_with("IndexError") ||
         message.starts_with("RuntimeError") || message.starts_with("ZeroDivisionError");
}

std::vector<std::string> try_phases(const JobPlan& plan, const Dataset& dataset, PluginModel& model,
                                    int64_t most_rows, StepContents& contents) {
  const DataDescription& data = dataset.description();
  PythonCourse course(plan, model);
  course.begin(/*replays=*/false);
  std::vector<std::string> names;
  for (const Phase phase : kPhases) {
    if (!plan.has(phase)) {
      continue;
    }
    const PhasePlan& batches = plan.at(phase);
    const at::AutoGradMode gradients(phase == Phase::training);
    course.open(phase, 0, 1);
    const int64_t rows = std::min(batches.order.batch_size, most_rows);
    for (const int64_t size : std::set{rows, std::min(rows, batches.last_batch_size())}) {
      const sdk::Tensors batch = read_batch(dataset, batches.split, size);
      course.announce(phase, 0);
      std::optional<OperatorCensus> census;
      if (phase == plan.main_phase() && size == rows) {
        census.emplace(contents, rows);
      }
      const sdk::Tensors outputs = model.take_step(batch);
      census.reset();
      if (SplitMetrics::is_needed(plan, phase, data)) {
        const int64_t position = 0;
        SplitMetrics(plan, phase, data, LossKind::none, at::kCPU)
            .add_batch(outputs, batch, &position, 0, kernels::CpuKernels());
      }
    }
    if (phase == Phase::training && plan.has(Phase::validation)) {
      continue;
    }
    try {
      const Milestone milestone{.ends_epoch = phase != Phase::scoring,
                                .validated = phase == Phase::validation,
                                .scored = phase == Phase::scoring};
      for (const auto& metric : course.report(milestone, {})) {
        names.push_back(metric.first);
      }
    } catch (const SettingError& error) {
      if (!may_lack_samples(error)) {
        throw;
      }
      return {};
    }
  }
  for (const std::string& metric : plan.metrics) {
    names.push_back("val_" + metric);
  }
  return names;
}

}  // namespace

std::vector<std::string> try_lightning(const Settings& settings, const JobPlan& plan,
                                       const Dataset& dataset, PluginModel& model,
                                       StepContents& contents) {
  try {
    return try_phases(plan, dataset, model, kLightningRows, contents);
  } catch (const SettingError&) {
    if (plan.batch_sizes().back() <= kLightningRows) {
      throw;
    }
  }
  // It may count on the size of its batches.
  PluginModel fresh(settings, plan, dataset.description());
  return try_phases(plan, dataset, fresh, plan.batch_sizes().back(), contents);
}

}  // namespace packrun::worker
