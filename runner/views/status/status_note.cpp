#include "runner/views/status/status_note.h"

#include <nlohmann/json.hpp>

#include "runner/record/fact_file.h"
#include "runner/support/files.h"
#include "runner/support/hash.h"

template <typename Type>
struct nlohmann::adl_serializer<std::optional<Type>> {
  static void to_json(json& out, const std::optional<Type>& value) {
    out = value ? json(*value) : json();
  }
  static void from_json(const json& in, std::optional<Type>& value) {
    value = in.is_null() ? std::nullopt : std::optional(in.get<Type>());
  }
};

namespace packrun {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MetricGoal, metric, better)

namespace record {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Launched, time, name, provenance)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LiveJob, fraction, metric, value)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LockHolder, host, pid, slurm_job)

}  // namespace record

namespace views {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NamedJob, id, name, label)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankedJob, job, value)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Failure, jobs, latest, error, time)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Standing, objective, best, failures, unlike)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Lane, job, start_time, progress)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DeviceStatus, name, lanes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunStatus, state, time, launch, holder, jobs, old_jobs,
                                   superseded, paused, paused_fraction, launches, seconds, counts,
                                   seconds_left, devices, standing)

namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr std::string_view kHeader = "packrun-status 2 ";

fs::path file_in(const RunDirectory& directory) {
  return directory.root / ".packrun-status";
}

/// Any change to the journal changes this, so that damage is still found and reported.
Json journal_stamp(const RunDirectory& directory) {
  return {fs::file_size(directory.journal()),
          fs::last_write_time(directory.journal()).time_since_epoch().count()};
}

std::string first_line_for(std::string_view body) {
  return std::string(kHeader) + stable_hash(body) + '\n';
}

}  // namespace

void write_status_note(const RunDirectory& directory, const RunStatus& status) {
  std::error_code ignored;
  if (fs::exists(directory.journal(), ignored)) {
    std::string body;  // CBOR, which keeps a NaN
    Json::to_cbor({{"journal", journal_stamp(directory)}, {"status", status}}, body);
    record::write_fleeting_file(file_in(directory), first_line_for(body) + body);
  }
}

std::optional<RunStatus> read_status_note(const RunDirectory& directory) try {
  const std::optional<record::LockHolder> holder = record::find_lock_holder(directory.root);
  const std::string text = read_file(file_in(directory));
  const std::string_view body = std::string_view(text).substr(text.find('\n') + 1);
  if (!text.starts_with(first_line_for(body))) {
    return std::nullopt;
  }
  const Json note = Json::from_cbor(body);
  auto status = note.at("status").get<RunStatus>();
  if (status.state != RunState::running) {
    status.time = record::seconds_since_epoch();
    return !holder && note.at("journal") == journal_stamp(directory) ? std::optional(status)
                                                                     : std::nullopt;
  }
  if (!holder || !holder->is_alive || !status.holder ||
      holder->description() != status.holder->description()) {
    return std::nullopt;
  }
  status.holder = holder;
  return status;
} catch (const std::exception&) {
  return std::nullopt;
}

}  // namespace views
}  // namespace packrun
