// The built-in plugin `python`. Its tables are part of the worker, so errors pass through them.
#pragma once

#include <packrun/abi.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runner/job/setting_issue.h"
#include "runner/job/settings.h"
#include "runner/worker/plan/job_plan.h"
#include "runner/worker/plugin_host/python_object.h"

namespace packrun::worker {

/// The field that carries a batch that cannot be taken apart. It has no numbers, and is on the
/// host.
inline constexpr const char* kWholeBatch = "sample";

/// The object of python_dataset_table().
struct PythonData {
  /// `arguments` are those of python_data_request().
  explicit PythonData(const std::string& arguments);

  PythonObject object;
  BySplit<int64_t> counts;
  BySplit<DataLoader> loaders;
  bool has_whole_batches = false;
  bool is_exact = false;  ///< whole numbers must reach the model as they are, whatever their sign
  std::string layout;     ///< equal for data whose batches differ only in their values
  std::string target;     ///< "classes" or "values", by its type; empty if there is none
  std::vector<SettingIssue> files;
};

/// Equal for jobs that can share a PythonData; empty if the job's data is not Python's. With
/// `is_prepared`, the job scales or mixes its samples.
std::string python_data_request(const Settings& job, bool is_prepared);

/// Whether its model, loss, optimizer or schedule comes from Python.
bool has_python_objects(const Settings& job);

/// What a job has of Python: any of its model, loss, optimizer and schedule. It is the object of
/// python_model_table().
struct PythonJob {
  PythonJob(const Settings& settings, const JobPlan& plan, const DataDescription& data);

  /// The forward pass of an export. Python traces `run_plugin` for the batches that it compiles,
  /// and leaves the others to it.
  sdk::Tensors run_export(const sdk::Tensors& batch,
                          const std::function<sdk::Tensors()>& run_plugin) const;

  PythonObject object;
  uint32_t traits = 0;
  bool has_objects = false;  ///< or else Python only compiles its export
  bool has_model = false;
  bool compiles_export = false;
  bool replaces_loss = false;      ///< whatever `loss` says
  bool updates = false;            ///< in place of the built-in optimizer
  bool takes_steps = false;        ///< as a LightningModule does
  bool has_own_optimizer = false;  ///< as a LightningModule may
  std::vector<Phase> idle_phases;
  std::string hyper_parameters;  ///< JSON of the arguments that its weights' file supplied, if any
  std::vector<SettingIssue> files;
};

const PackrunDatasetTable& python_dataset_table();
const PackrunModelTable& python_model_table();

/// As Python names it.
const char* name_of(Phase phase);

}  // namespace packrun::worker
