#include "runner/worker/plugin_host/python_plugin.h"

#include <packrun/basic_model.h>

#include "runner/job/job_keys.h"
#include "runner/job/python_call.h"
#include "runner/job/setting_views.h"
#include "runner/job/sharing_keys.h"
#include "runner/support/environment.h"
#include "runner/worker/device/errors.h"

namespace packrun::worker {
namespace {

using nlohmann::json;

std::vector<SettingIssue> files_read(const char* key, const json& description) {
  std::vector<SettingIssue> files;
  for (const json& path : description.at("files")) {
    files.push_back(SettingIssue::file_read(key, path.get<std::string>()));
  }
  return files;
}

bool is_stated(const std::string& key, const Value& value) {
  return std::ranges::none_of(job_keys(), [&](const JobKey& row) {
    return row.parameter.name == key && row.parameter.default_value == value;
  });
}

json request_of(const Settings& settings, const JobPlan& plan, const DataDescription& data) {
  json request{{"dataset", data.python ? data.python->object.number() : 0},
               {"specs", json::object()},
               {"stated", json::array()},
               {"batches", plan.batches(Phase::training)},
               {"batch_size", plan.at(plan.main_phase()).order.batch_size},
               {"class_weights", plan.class_weights},
               {"compiles", plan.compiles},
               {"kind", computation_key(settings) + python_call(settings, "model.")},
               {"cache", user_cache_folder()},
               {"schedule_every", plan.update.schedule.every_steps}};
  for (const std::string group : {"model", "loss", "optimizer", "schedule"}) {
    if (is_python(settings, group)) {
      request["specs"][group] = json::parse(python_call(settings, group + "."));
    }
  }
  for (const auto& [key, value] : settings.flatten()) {
    if (find_job_key(key) != nullptr) {
      request["settings"][key] =
          value.is<Path>() ? json(value.as<Path>().resolved) : json::parse(python_json(value));
      if (is_stated(key, value)) {
        request["stated"].push_back(key);
      }
    }
  }
  request["settings"]["seed"] = plan.seed;
  for (const Phase phase : kPhases) {
    if (plan.has(phase)) {
      request["splits"][name_of(phase)] = name_of(plan.at(phase).split);
      request["batches_per_pass"][name_of(phase)] = plan.at(phase).order.batches_per_pass();
    }
  }
  std::vector<FieldDescription> fields = data.fields(plan.at(plan.main_phase()).split);
  if (data.target_is_input) {
    fields.emplace_back(*data.find_input(kInputName)).name = kTargetName;
  }
  for (const FieldDescription& field : fields) {
    request["fields"].push_back({{"name", field.name},
                                 {"shape", field.shape},
                                 {"holds_ids", field.storage == kernels::Storage::integers}});
  }
  return request;
}

PackrunStatus reply_with(const PythonObject::Answer& answer, const PackrunReply* reply) {
  for (const auto& [name, tensor] : answer.tensors) {
    reply->tensor(reply->context, name.c_str(), sdk::detail::to_c(tensor));
  }
  return 0;
}

sdk::Tensors tensors_of(PackrunTensors given) {
  sdk::Tensors tensors;
  for (const PackrunNamedTensor& each : std::span(given.items, given.count)) {
    tensors.add(each.name, sdk::detail::from_c(each.tensor));
  }
  return tensors;
}

std::vector<sdk::DenseLayer> dense_layers_of(const PythonObject& job) {
  const json described = job.ask("network.dense_layers").value;
  const sdk::Tensors tensors = job.ask("network.dense_tensors").tensors;
  std::vector<sdk::DenseLayer> layers;
  for (const json& each : described) {
    const auto tensor = [&](const char* name) {
      const at::Tensor* found = tensors.find(c10::str(layers.size(), ".", name));
      return found != nullptr ? *found : at::Tensor();
    };
    layers.push_back({tensor("weight"),
                      tensor("bias"),
                      each.at("activation"),
                      each.at("dropout"),
                      {each.at("norm"), tensor("norm.weight"), tensor("norm.bias"), each.at("eps"),
                       each.at("momentum"), tensor("norm.running_mean"), tensor("norm.running_var"),
                       tensor("norm.num_batches_tracked")}});
  }
  return layers;
}

const PythonObject& job_behind(void* model) {
  return static_cast<PythonJob*>(model)->object;
}

}  // namespace

const char* name_of(Phase phase) {
  return std::array{"training", "validation", "scoring"}.at(static_cast<size_t>(phase));
}

std::string python_data_request(const Settings& job, bool is_prepared) {
  if (!is_python(job, "dataset")) {
    return "";
  }
  // An evaluation reads only its own split, unless that is cut from another or scaled by it.
  const bool reads_all = !job.has("split") || is_prepared || job.has("dataset.fold") ||
                         job.get<double>("dataset.val_fraction") > 0 || job.has("class_weights");
  return json{{"spec", json::parse(python_call(job, "dataset."))},
              {"wanted", reads_all ? json{"train", "val", "test"}
                                   : json::array({job.get<std::string>("split")})},
              {"is_exact", is_python(job, "model") && !is_prepared},
              {"ignored_label", ignored_label(job)}}
      .dump();
}

PythonData::PythonData(const std::string& arguments) : object("dataset", json::parse(arguments)) {
  const json description = object.ask("describe").value;
  is_exact = json::parse(arguments).at("is_exact");
  has_whole_batches = description.at("is_whole");
  layout = description.at("layout");
  target = description.at("target");
  files = files_read("dataset", description);
  for (const Split split : kSplits) {
    if (const json& splits = description.at("splits"); splits.contains(name_of(split))) {
      const json& each = splits.at(name_of(split));
      counts[split] = each.at("count");
      loaders[split] = {.batch_size = each.at("batch_size"),
                        .may_shuffle = each.at("shuffles"),
                        .drops_last = each.at("drops_last"),
                        .streams = each.at("streams"),
                        .counts_batches = each.at("is_batched"),
                        .is_endless = each.at("is_endless"),
                        .is_sequential = each.at("is_sequential"),
                        .is_sampled = each.at("is_sampled")};
    }
  }
}

bool has_python_objects(const Settings& job) {
  return std::ranges::any_of(kPythonGroups, [&](std::string_view group) {
    return group != "dataset" && is_python(job, group);
  });
}

PythonJob::PythonJob(const Settings& settings, const JobPlan& plan, const DataDescription& data)
    : object("job", request_of(settings, plan, data)),
      has_objects(has_python_objects(settings)),
      has_model(is_python(settings, "model")),
      compiles_export(plan.compiles && !has_model) {
  const json description = object.run("describe").value;
  traits = (description.at("has_loss") ? PACKRUN_MODEL_HAS_LOSS : 0) |
           (description.at("has_fixed_batch") ? PACKRUN_MODEL_FIXED_BATCH : 0) |
           (description.at("fuses") ? PACKRUN_MODEL_FUSES : 0);
  replaces_loss = description.at("replaces_loss");
  updates = description.at("updates");
  takes_steps = description.at("takes_steps");
  has_own_optimizer = description.at("has_own_optimizer");
  hyper_parameters = description.at("hyper_parameters");
  files = files_read("model", description);
  for (const Phase phase : kPhases) {
    if (std::ranges::count(description.at("idle_phases"), name_of(phase)) > 0) {
      idle_phases.push_back(phase);
    }
  }
}

sdk::Tensors PythonJob::run_export(const sdk::Tensors& batch,
                                   const std::function<sdk::Tensors()>& run_plugin) const {
  // It returns any error, since Python cannot be called while one of its own is pending.
  using HandOver = std::function<const char*()>;
  HandOver hand_over = [&, failure = std::string()]() mutable {
    try {
      object.ask("export.take_outputs", {}, run_plugin());
    } catch (const std::exception& error) {
      failure = message_of(error);
    }
    return failure.c_str();
  };
  const char* (*call)(HandOver*) = [](HandOver* function) { return (*function)(); };
  const json callback{reinterpret_cast<uintptr_t>(call), reinterpret_cast<uintptr_t>(&hand_over)};
  sdk::Tensors outputs = object.run("run_export", {{"callback", callback}}, batch).tensors;
  return outputs.empty() ? run_plugin() : outputs;
}

const PackrunDatasetTable& python_dataset_table() {
  static const PackrunDatasetTable table{
      .size = sizeof(PackrunDatasetTable),
      .sample_count =
          [](void* dataset, const char* name, const PackrunReply* /*reply*/, int64_t* count) {
            for (const Split split : kSplits) {
              if (std::string_view(name) == name_of(split)) {
                *count = static_cast<PythonData*>(dataset)->counts[split];
              }
            }
            return 0;
          },
      .class_count = [](void* /*dataset*/, const PackrunReply* /*reply*/,
                        int64_t* /*count*/) { return 0; },
      .read =
          [](void* dataset, const char* split, const PackrunTensor* indices,
             const PackrunReply* reply) {
            const PythonObject& object = static_cast<PythonData*>(dataset)->object;
            return reply_with(object.ask("read", {{"split", split}},
                                         {{"positions", sdk::detail::from_c(indices)}}),
                              reply);
          }};
  return table;
}

const PackrunModelTable& python_model_table() {
  static const PackrunModelTable table{
      .size = sizeof(PackrunModelTable),
      .state =
          [](void* model, uint32_t which, const PackrunReply* reply) {
            return reply_with(job_behind(model).ask("network.state", {{"which", which}}), reply);
          },
      .set_training =
          [](void* model, uint32_t training, const PackrunReply* reply) {
            return reply_with(
                job_behind(model).run("network.set_training", {{"training", training != 0}}),
                reply);
          },
      .forward =
          [](void* model, PackrunTensors batch, const PackrunReply* reply) {
            return reply_with(job_behind(model).run("forward", {}, tensors_of(batch)), reply);
          },
      .loss =
          [](void* model, PackrunTensors outputs, PackrunTensors batch, const PackrunReply* reply) {
            sdk::Tensors given = tensors_of(outputs);
            const sdk::Tensors fields = tensors_of(batch);
            if (const at::Tensor* target = fields.find(kTargetName)) {
              given.add(" target", *target);
            }
            return reply_with(job_behind(model).run("loss", {}, given), reply);
          },
      .metrics =
          [](void* model, PackrunTensors /*outputs*/, PackrunTensors /*batch*/,
             const PackrunReply* reply) {
            return reply_with(job_behind(model).ask("metrics"), reply);
          },
      .dense_layers =
          [](void* model, const PackrunReply* reply) {
            for (const sdk::DenseLayer& layer : dense_layers_of(job_behind(model))) {
              sdk::detail::reply_with(reply, layer);
            }
            return 0;
          }};
  return table;
}

}  // namespace packrun::worker
