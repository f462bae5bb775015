// Lets a test stand in for the scheduler of one real worker. Orders come on standard input and the
// worker's messages go to standard output, as a JSON object on each line.
//
// usage: worker-console MANIFEST RUN_DIRECTORY cpu|lanes|eager
#include <unistd.h>

#include <array>
#include <iostream>
#include <nlohmann/json.hpp>

#include "runner/validation/checked_manifest.h"

namespace packrun {

using Json = nlohmann::json;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GpuSpec, bytes_per_second, cache_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Inspection, training_steps, scoring_batches, batch_size)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KernelRecord, name)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Profile, fits_lane, step_seconds, memory_bytes, kernels,
                                   host_seconds, data_seconds, setup_seconds, load_seconds,
                                   scoring_seconds, state_bytes, activation_bytes, timed_pair_gain)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(HistoryPoint, epoch, step, metrics)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobOutcome, error, seconds, steps_done, metrics)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobProfiled, index, profile)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ProbeEnded, index, error)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobProgress, index, fraction, steps_done, seconds, is_steady)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobReached, index, point)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobStopped, index, has_state, fraction)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StopRefused, index, reason)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobEnded, index, outcome)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(AttemptFailed, index, message)

namespace {

constexpr double kProgressSeconds = 0.001;

template <typename Body>
void print_if(const Message& message, const char* type) {
  if (const auto* body = std::get_if<Body>(&message)) {
    Json line = *body;
    line["type"] = type;
    std::cout << line << '\n';
  }
}

void print(const Message& message) {
  print_if<JobProfiled>(message, "profiled");
  print_if<ProbeEnded>(message, "probe_ended");
  print_if<JobProgress>(message, "progress");
  print_if<JobReached>(message, "reached");
  print_if<JobStopped>(message, "stopped");
  print_if<StopRefused>(message, "refused");
  print_if<JobEnded>(message, "ended");
  print_if<AttemptFailed>(message, "attempt_failed");
}

Message order_from(const Json& line, const CheckedManifest& checked) {
  const uint64_t index = line.at("index");
  if (line.at("type") == "stop") {
    return StopJob{index, line.value("keeps_state", true)};
  }
  return StartJob{.index = index,
                  .job = checked.manifest.jobs.at(index),
                  .kind = checked.needs.at(index).kind,
                  .wants_profile = line.value("wants_profile", false),
                  .wants_trace = line.value("wants_trace", false),
                  .probe_only = line.value("probe_only", false),
                  .resumes = line.value("resumes", false)};
}

/// Until standard input ends.
void relay(WorkerProcess& worker, const CheckedManifest& checked) {
  std::string input;
  while (true) {
    for (const Message& message : worker.exchange()) {
      print(message);
    }
    std::cout.flush();
    if (worker.has_died()) {
      throw std::runtime_error(worker.cause_of_death());
    }
    std::vector<pollfd> descriptors{{STDIN_FILENO, POLLIN, 0}};
    worker.add_readiness(descriptors);
    wait_for(descriptors, std::chrono::minutes(1));
    if (descriptors.front().revents == 0) {
      continue;
    }
    std::array<char, 4096> buffer{};
    const ssize_t count = ::read(STDIN_FILENO, buffer.data(), buffer.size());
    if (count <= 0) {
      worker.exchange();  // for the last lines of its log
      return;
    }
    input.append(buffer.data(), static_cast<size_t>(count));
    for (size_t end = input.find('\n'); end != std::string::npos; end = input.find('\n')) {
      worker.send(order_from(Json::parse(input.substr(0, end)), checked));
      input.erase(0, end + 1);
    }
  }
}

void serve(const std::filesystem::path& manifest, const std::filesystem::path& directory,
           const std::string& mode) {
  ValidationClient examiner;
  const CheckedManifest checked = check_manifest(manifest, {}, examiner);
  Json greeting{{"jobs", Json::array()}};
  for (const Job& job : checked.manifest.jobs) {
    Json description = examiner.inspect({job.settings});
    description["id"] = job.id;
    greeting["jobs"].push_back(description);
  }
  if (mode != "cpu") {
    greeting["gpu"] = examiner.describe_host().gpus.at(0).spec;
  }
  std::cout << greeting << '\n';

  const std::unique_ptr<WorkerProcess> worker = examiner.release();
  worker->log().write_to(directory / "worker.log");
  worker->send(
      AssignWorker{mode == "cpu" ? kCpu : 0, mode == "lanes", directory, kProgressSeconds});
  relay(*worker, checked);
}

}  // namespace
}  // namespace packrun

int main(int count, char** arguments) {
  try {
    if (count != 4) {
      throw std::runtime_error("usage: worker-console MANIFEST RUN_DIRECTORY cpu|lanes|eager");
    }
    packrun::serve(arguments[1], arguments[2], arguments[3]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
