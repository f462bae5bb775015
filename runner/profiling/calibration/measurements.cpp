#include "runner/profiling/calibration/measurements.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "runner/profiling/profile_json.h"
#include "runner/support/errors.h"
#include "runner/support/files.h"
#include "schedulers/cost/cost_model.h"

namespace packrun {

using Json = nlohmann::json;

// Kernels are rows, since a profile has hundreds. Their names may be left off.
static void to_json(Json& json, const MeasuredKind& kind) {
  json = {{"name", kind.name},
          {"steps_per_second", kind.steps_per_second},
          {"profile", kind.profile},
          {"kernels", Json::array()}};
  json["profile"].erase("kernels");
  for (const auto& [seconds, blocks, threads, registers, shared, name] : kind.profile.kernels) {
    json["kernels"].push_back({seconds, blocks, threads, registers, shared, name});
  }
}

static void from_json(const Json& json, MeasuredKind& kind) {
  json.at("name").get_to(kind.name);
  json.at("steps_per_second").get_to(kind.steps_per_second);
  json.at("profile").get_to(kind.profile);
  for (const Json& row : json.at("kernels")) {
    kind.profile.kernels.push_back({row.at(0), row.at(1), row.at(2), row.at(3), row.at(4),
                                    row.size() > 5 ? row.back().get<std::string>() : ""});
  }
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MeasuredMember, kind, count, speed)

namespace {

constexpr int kVersion = 1;

void require(bool condition, const char* fault) {
  if (!condition) {
    throw std::invalid_argument(fault);
  }
}

Measurements parse(const std::string& text) {
  const Json json = Json::parse(text);
  require(json.at("version") == kVersion, "its version is not one that this packrun reads");
  Measurements measurements;
  json.at("gpu").get_to(measurements.gpu);
  json.at("kinds").get_to(measurements.kinds);
  require(measurements.gpu.multiprocessors > 0, "its GPU has no multiprocessors");
  for (const Json& entry : json.at("sets")) {
    const auto& set = measurements.sets.emplace_back(entry.at("members").get<MeasuredSet>());
    require(!set.empty(), "a set has no members");
    for (const MeasuredMember& member : set) {
      require(member.kind < measurements.kinds.size(), "a set names a kind that is not listed");
      require(member.count > 0 && member.speed > 0, "a count or a speed is not above 0");
    }
  }
  return measurements;
}

}  // namespace

SetShape shape_of(const MeasuredSet& set) {
  if (set.size() == 1) {
    return SetShape::copies;
  }
  return set.size() == 2 && set[0].count + set[1].count == 2 ? SetShape::pair : SetShape::mixture;
}

std::string name_of(const MeasuredSet& set, const Measurements& measurements) {
  std::string name;
  for (const MeasuredMember& member : set) {
    name += name.empty() ? "" : " + ";
    name += member.count > 1 ? fmt::format("{} x ", member.count) : "";
    name += measurements.kinds[member.kind].name;
  }
  return name;
}

double gain_of(const MeasuredSet& set) {
  double gain = 0;
  for (const MeasuredMember& member : set) {
    gain += member.count * member.speed;
  }
  return gain;
}

std::optional<MeasuredSet> predict(const MeasuredSet& set, const Measurements& measurements) {
  std::vector<JobCost> costs;
  costs.reserve(set.size());  // `members` points into it
  std::vector<Members> members;
  for (const MeasuredMember& member : set) {
    const std::optional<JobCost> cost =
        job_cost(measurements.kinds[member.kind].profile, measurements.gpu);
    if (!cost) {
      return std::nullopt;
    }
    members.push_back({&costs.emplace_back(*cost), member.count});
  }
  const std::vector<double> speeds = predicted_speeds(members, measurements.gpu);
  MeasuredSet predicted = set;
  for (size_t member = 0; member < set.size(); ++member) {
    predicted[member].speed = speeds[member];
  }
  return predicted;
}

GainError gain_error(const Measurements& measurements, const std::vector<SetShape>& shapes) {
  GainError error;
  for (const MeasuredSet& set : measurements.sets) {
    const std::optional<MeasuredSet> predicted = predict(set, measurements);
    if (predicted && std::find(shapes.begin(), shapes.end(), shape_of(set)) != shapes.end()) {
      const double miss = std::abs(gain_of(*predicted) / gain_of(set) - 1);
      error.mean += (miss - error.mean) / ++error.sets;
      error.worst = std::max(error.worst, miss);
    }
  }
  return error;
}

std::string json_text(const Measurements& measurements) {
  Json sets = Json::array();
  for (const MeasuredSet& set : measurements.sets) {
    Json entry{{"members", set}, {"gain", gain_of(set)}, {"predicted_gain", nullptr}};
    if (const std::optional<MeasuredSet> predicted = predict(set, measurements)) {
      entry["predicted_gain"] = gain_of(*predicted);
      for (size_t member = 0; member < set.size(); ++member) {
        entry["members"][member]["predicted_speed"] = (*predicted)[member].speed;
      }
    }
    sets.push_back(std::move(entry));
  }
  const GainError error = gain_error(measurements, {SetShape::copies, SetShape::pair});
  const Json json{{"version", kVersion},
                  {"gpu", measurements.gpu},
                  {"kinds", measurements.kinds},
                  {"sets", sets},
                  {"mean_error", error.sets > 0 ? Json(error.mean) : Json()}};
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

Measurements read_measurements(const std::filesystem::path& file) {
  const std::string text = read_file(file);
  try {
    return parse(text);
  } catch (const std::exception& error) {
    throw SetupError(fmt::format("{} is not what `packrun measure --json` writes: {}",
                                 file.string(), error.what()));
  }
}

}  // namespace packrun
