#include "runner/node/validation_client.h"

#include <fmt/format.h>

#include <algorithm>
#include <thread>

#include <utility>
#include "runner/job/python_call.h"
#include "runner/job/setting_views.h"
#include "runner/node/watchdog.h"
#include "runner/support/errors.h"
#include "runner/support/python.h"

namespace packrun {
namespace {

// The first calls into LibTorch are slow, and wait for CUDA while that starts.
constexpr double kLeastSeconds = 5;

/// The code that a model or a data set comes from.
Path code_of(const Settings& settings, PluginKind kind) {
  const std::string group = name_of(kind);
  if (!is_python(settings, group)) {
    return plugin_file(settings, kind);
  }
  return {settings.get_or<std::string>(group + ".python", kPythonPlugin),
          python_call(settings, group + '.')};
}

[[noreturn]] void throw_cannot_run(const WorkerLost& loss) {
  throw SetupError(fmt::format("packrun-worker cannot run{} on {}: {}",
                               users_code() ? " in " + python_interpreter() : "", host_name(),
                               loss.what()));
}

}  // namespace

void ValidationClient::start_worker() {
  worker_ = WorkerClient(std::make_unique<WorkerProcess>(/*may_have_lanes=*/true));
}

void ValidationClient::use_python(const UsersCode& code) {
  if (std::exchange(users_code(), code) != code) {
    worker_.release();
    start_worker();
    has_answered_ = is_awake_ = false;
  }
}

void ValidationClient::leave_python() {
  users_code().reset();
  worker_.release();
  has_answered_ = is_awake_ = false;
}

template <typename Answer>
Answer ValidationClient::ask(const Message& question, std::optional<double> hang_timeout) {
  if (waking_ && !std::exchange(is_awake_, true)) {
    worker_.send(*waking_);
  }
  auto answer = worker_.ask<Answer>(
      question, std::max(kLeastSeconds, hang_timeout.value_or(Watchdog::kOwnCodeSeconds)),
      [&](Message& message) { key_in_hand_ = std::get<Inspecting>(message).key; });
  has_answered_ = true;
  return answer;
}

HostDescription ValidationClient::describe_host() try {
  return ask<HostDescription>(DescribeHost{}, std::nullopt);
} catch (const WorkerLost& loss) {
  throw_cannot_run(loss);
}

PluginDescription ValidationClient::describe_plugin(const std::filesystem::path& path,
                                                    std::optional<double> hang_timeout) try {
  return ask<PluginDescription>(DescribePlugin{path}, hang_timeout);
} catch (const WorkerLost& loss) {
  if (!has_answered_) {
    describe_host();  // so that a missing library is not blamed on the first plugin
  }
  return {.error =
              fmt::format("{} {} while it was loaded: {}", path.string(),
                          loss.how == WorkerLost::How::hung ? "hung" : "crashed", loss.what())};
}

Inspection ValidationClient::inspect(const Inspect& question) {
  // What Python says also depends on its packages, and on whatever else it looks at.
  if (uses_python(question.settings)) {
    return ask_to_inspect(question);
  }
  return cache_.find_or(question, [&] { return ask_to_inspect(question); });
}

Inspection ValidationClient::ask_to_inspect(const Inspect& question) try {
  // A sweep would otherwise wait out the limit once for each of its kinds.
  for (const PluginKind kind : {PluginKind::dataset, PluginKind::model}) {
    if (const auto hang = hangs_.find(code_of(question.settings, kind).resolved);
        hang != hangs_.end()) {
      return {{hang->second}};
    }
  }
  if (!deadline_) {
    return ask<Inspection>(question, RunLimits(question.settings).hang_seconds);
  }
  for (begin_inspection(question); std::chrono::steady_clock::now() < *deadline_;
       std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
    if (std::optional<Inspection> answer = take_inspection()) {
      return std::move(*answer);
    }
  }
  worker_.release();
  throw InspectionTooLong("they take long");
} catch (const WorkerLost& loss) {
  if (key_in_hand_.empty() && !has_answered_) {
    throw_cannot_run(loss);
  }
  return explain(loss, question);
}

std::optional<Inspection> ValidationClient::take_inspection() try {
  std::optional<Inspection> answer;
  worker_.poll([&] { return answer.has_value(); },
               std::max(kLeastSeconds, RunLimits(open_question_.value().settings).hang_seconds),
               [&](Message& message) {
                 if (auto* inspection = std::get_if<Inspection>(&message)) {
                   answer = std::move(*inspection);
                 } else {
                   key_in_hand_ = std::get<Inspecting>(message).key;
                 }
               });
  return answer;
} catch (const WorkerLost& loss) {
  return explain(loss, *open_question_);
}

Inspection ValidationClient::explain(const WorkerLost& loss, const Inspect& question) {
  if (loss.how == WorkerLost::How::out_of_cpu_time) {
    if (deadline_) {
      throw InspectionTooLong("they take longer than `ulimit -t` allows");
    }
    return {{{true, key_in_hand_,
              fmt::format("checking the {} was cut off: {}", key_in_hand_, loss.what()),
              "this host limits its processes; use a compute node, as `packrun submit` does"}}};
  }
  if (loss.how != WorkerLost::How::hung) {
    return {
        {{true, key_in_hand_, fmt::format("checking the {} crashed: {}", key_in_hand_, loss.what()),
          "the plugin has a fault, or a file that it reads is damaged or too large"}}};
  }
  const Path plugin = code_of(question.settings,
                              key_in_hand_ == "dataset" ? PluginKind::dataset : PluginKind::model);
  const SettingIssue hang{true, key_in_hand_,
                          fmt::format("checking the {} with the plugin `{}` did not end: {}",
                                      key_in_hand_, plugin.written, loss.what()),
                          "if it only needs longer, raise `hang_timeout`"};
  hangs_[plugin.resolved] = {
      true, key_in_hand_,
      fmt::format("this job was not checked, since the plugin `{}` hung on another",
                  plugin.written)};
  return {{hang}};
}

}  // namespace packrun
