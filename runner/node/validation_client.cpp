#include "runner/node/validation_client.h"

#include <fmt/format.h>

#include <algorithm>

#include "runner/job/setting_views.h"
#include "runner/node/watchdog.h"
#include "runner/support/errors.h"

namespace packrun {

ValidationClient::ValidationClient()
    : worker_(std::make_unique<WorkerProcess>(/*may_have_lanes=*/true)) {}

template <typename Answer>
std::optional<Answer> ValidationClient::ask(const Message& question,
                                            std::optional<double> hang_timeout) {
  // The first calls into LibTorch are slow, and wait for CUDA while that starts.
  constexpr double kLeastSeconds = 5;
  if (!worker_) {
    worker_ = std::make_unique<WorkerProcess>(/*may_have_lanes=*/true);
  }
  worker_->send(question);
  std::optional<Answer> answer;
  const auto on_message = [&](Message& message) {
    if (auto* body = std::get_if<Answer>(&message)) {
      answer = std::move(*body);
      has_answered_ = true;
    } else {
      key_in_hand_ = std::get<Inspecting>(message).key;
    }
  };
  const double limit = std::max(kLeastSeconds, hang_timeout.value_or(Watchdog::kOwnCodeSeconds));
  if (std::optional<WorkerLoss> loss =
          wait_on_worker(*worker_, limit, on_message, [&] { return answer.has_value(); })) {
    loss_ = std::move(*loss);
    worker_.reset();
  }
  return answer;
}

HostDescription ValidationClient::describe_host() {
  std::optional<HostDescription> host = ask<HostDescription>(DescribeHost{}, std::nullopt);
  if (!host) {
    throw SetupError(fmt::format("packrun-worker cannot run on {}: {}", host_name(), loss_.cause));
  }
  return std::move(*host);
}

PluginDescription ValidationClient::describe_plugin(const std::filesystem::path& path,
                                                    std::optional<double> hang_timeout) {
  if (auto plugin = ask<PluginDescription>(DescribePlugin{path}, hang_timeout)) {
    return std::move(*plugin);
  }
  PluginDescription failure{.error = fmt::format("{} {} while it was loaded: {}", path.string(),
                                                 loss_.has_hung ? "hung" : "crashed", loss_.cause)};
  require_working_worker();
  return failure;
}

Inspection ValidationClient::inspect(const Inspect& question) {
  return cache_.find_or(question, [&] { return ask_to_inspect(question); });
}

Inspection ValidationClient::ask_to_inspect(const Inspect& question) {
  const Settings& settings = question.settings;
  // A sweep would otherwise wait out the limit once for each of its kinds.
  for (const PluginKind kind : {PluginKind::dataset, PluginKind::model}) {
    if (const auto hang = hangs_.find(plugin_file(settings, kind).resolved); hang != hangs_.end()) {
      return {{hang->second}};
    }
  }
  const double limit = RunLimits(settings).hang_seconds;
  if (std::optional<Inspection> inspection = ask<Inspection>(question, limit)) {
    return std::move(*inspection);
  }
  if (!loss_.has_hung) {
    return {
        {{true, key_in_hand_, fmt::format("checking the {} crashed: {}", key_in_hand_, loss_.cause),
          "the plugin has a fault, or a file that it reads is damaged or too large"}}};
  }
  const Path& plugin =
      plugin_file(settings, key_in_hand_ == "dataset" ? PluginKind::dataset : PluginKind::model);
  const SettingIssue hang{true, key_in_hand_,
                          fmt::format("checking the {} with the plugin `{}` did not end: {}",
                                      key_in_hand_, plugin.written, loss_.cause),
                          "if it only needs longer, raise `hang_timeout`"};
  hangs_[plugin.resolved] = {
      true, key_in_hand_,
      fmt::format("this job was not checked, since the plugin `{}` hung on another",
                  plugin.written)};
  return {{hang}};
}

/// So that a missing library is not blamed on the first plugin.
void ValidationClient::require_working_worker() {
  if (!has_answered_) {
    describe_host();
  }
}

}  // namespace packrun
