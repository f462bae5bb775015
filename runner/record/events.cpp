#include "runner/record/events.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <utility>

#include "runner/record/json_cursor.h"
#include "runner/support/text/spelling.h"

namespace packrun::record {
namespace {

using Json = nlohmann::json;

/// Calls `field(key, member)` for each field of an event. Writing and reading both go through it,
/// so they cannot disagree.
template <typename Described>
constexpr void for_each_field(Described& event, const auto& field) {
  using Type = std::remove_const_t<Described>;
  if constexpr (requires { event.job; }) {
    field("job", event.job);
  }
  if constexpr (std::is_same_v<Type, Launched>) {
    field("time", event.time);
    field("name", event.name);
    field("manifest", event.manifest_text);
    field("provenance", event.provenance);
  } else if constexpr (std::is_same_v<Type, BaseDefined>) {
    field("base", event.base);
    field("settings", event.settings);
  } else if constexpr (std::is_same_v<Type, JobDefined>) {
    field("name", event.name);
    field("base", event.base);
    field("settings", event.settings);
    field("inputs", event.inputs);
    field("sampled_inputs", event.sampled_inputs);
    field("trained_on_test", event.trained_on_test);
  } else if constexpr (std::is_same_v<Type, InputsDefined>) {
    field("inputs", event.inputs);
    field("files", event.files);
    field("paths", event.paths);
    field("rules", event.rules);
    field("whole", event.is_whole);
  } else if constexpr (std::is_same_v<Type, Checkpointed>) {
    field("fraction", event.progress.fraction);
    field("steps_done", event.progress.steps_done);
    field("seconds", event.progress.seconds);
    field("time", event.time);
  } else if constexpr (std::is_same_v<Type, Listed> || std::is_same_v<Type, Appended>) {
    field("jobs", event.jobs);
  } else if constexpr (std::is_same_v<Type, Drawn>) {
    field("basis", event.basis);
    field("values", event.values);
  } else if constexpr (std::is_same_v<Type, Split>) {
    field("serial", event.serial);
    field("count", event.count);
    field("token", event.token);
    field("listing", event.listing);
    field("shares", event.shares);
  } else if constexpr (std::is_same_v<Type, Joined>) {
    field("serial", event.serial);
  } else if constexpr (std::is_same_v<Type, Resolved>) {
    field("as", event.as);
  } else if constexpr (std::is_same_v<Type, Started>) {
    field("host", event.placement.host);
    field("rank", event.placement.rank);
    field("device", event.placement.device);
    field("time", event.time);
  } else if constexpr (std::is_same_v<Type, Reached>) {
    field("epoch", event.point.epoch);
    field("step", event.point.step);
    field("metrics", event.point.metrics);
    field("time", event.time);
  } else if constexpr (std::is_same_v<Type, Returned>) {
    field("error", event.error);
  } else if constexpr (std::is_same_v<Type, Ended>) {
    field("state", event.outcome.state);
    field("error", event.outcome.error);
    field("seconds", event.outcome.seconds);
    field("steps_done", event.outcome.steps_done);
    field("metrics", event.outcome.metrics);
    field("fused", event.outcome.fused);
    field("captured", event.outcome.captured);
    field("compiled", event.outcome.compiled);
    field("own_optimizer", event.outcome.has_own_optimizer);
    field("failure", event.outcome.failure);
    field("weights", event.outcome.checksums.weights);
    field("predictions", event.outcome.checksums.predictions);
    field("training_state", event.outcome.checksums.state);
    field("max_co_runners", event.max_co_runners);
    field("time", event.time);
    field("inputs", event.inputs);
  } else if constexpr (std::is_same_v<Type, Decided>) {
    field("time", event.time);
    field("job", event.decision.job);
    field("device", event.decision.device);
    field("action", event.decision.action);
    field("predicted_gain", event.decision.predicted_gain);
    field("measured_gain", event.decision.measured_gain);
    field("reason", event.decision.reason);
    field("last_step", event.decision.last_step);
  }
}

/// In the order of Event's alternatives.
constexpr std::array<std::string_view, std::variant_size_v<Event>> kTypes{
    "launch", "base",     "job",    "inputs",     "list",   "requeue", "start", "point", "return",
    "end",    "decision", "settle", "checkpoint", "append", "draw",    "split", "join"};

/// Appends JSON text. A tree of Json for each record would cost several times as much.
struct Encoder {
  std::string* json;

  void operator()(std::integral auto value) const { *json += fmt::to_string(value); }
  void operator()(std::monostate /*none*/) const { *json += "null"; }
  void operator()(JobState state) const { (*this)(std::string(name_of(state))); }
  void operator()(const Path& path) const { (*this)(path.written); }
  void operator()(const JsonText& text) const {
    (*this)(text.json == "null" ? std::nullopt : std::optional(text.json));
  }
  void operator()(const Value& value) const { std::visit(*this, value.data); }

  void operator()(const std::string& text) const {
    const auto is_plain = [](char byte) {
      return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
    };
    if (std::ranges::all_of(text, is_plain)) {
      json->append("\"").append(text).append("\"");
    } else {
      *json += Json(repaired_text(text)).dump();
    }
  }

  void operator()(double value) const {
    *json += std::isfinite(value)
                 ? Json(value).dump()
                 : fmt::format(R"({{"bits":"{:016x}"}})", std::bit_cast<uint64_t>(value));
  }

  void operator()(const std::optional<std::string>& text) const {
    text ? (*this)(*text) : (*this)(std::monostate{});
  }

  template <typename Item>
  void operator()(const std::vector<Item>& items) const {
    *json += '[';
    for (const Item& item : items) {
      separate();
      (*this)(item);
    }
    *json += ']';
  }

  template <typename Item, typename Less>
  void operator()(const std::map<std::string, Item, Less>& items) const {
    *json += '{';
    for (const auto& [key, item] : items) {
      field(key, item);
    }
    *json += '}';
  }

  void field(const std::string& key, const auto& item) const {
    separate();
    (*this)(key);
    *json += ':';
    (*this)(item);
  }

  void separate() const { *json += json->back() == '[' || json->back() == '{' ? "" : ","; }
};

struct Decoder {
  JsonCursor* json;

  template <std::integral Integer>
  void operator()(Integer& value) const {
    const std::variant<int64_t, double> number = json->number();
    if (!std::holds_alternative<int64_t>(number)) {
      json->fail("a whole number");
    }
    value = static_cast<Integer>(std::get<int64_t>(number));
  }

  void operator()(bool& value) const {
    value = json->take("true");
    if (!value && !json->take("false")) {
      json->fail("true or false");
    }
  }

  void operator()(std::string& text) const {
    std::string unescaped;
    text = json->text(unescaped);
  }

  void operator()(double& value) const {
    if (json->peek() == '{') {
      std::map<std::string, std::string> spelling;
      (*this)(spelling);
      const uint64_t bits = std::stoull(spelling.at("bits"), nullptr, 16);
      value = std::bit_cast<double>(bits);
    } else {
      value = std::visit([](auto number) { return static_cast<double>(number); }, json->number());
    }
  }

  void operator()(std::optional<std::string>& text) const {
    if (!json->take("null")) {
      (*this)(text.emplace());
    }
  }

  void operator()(JobState& state) const {
    std::string name;
    (*this)(name);
    for (const JobState ending : kJobStates) {
      if (ending != JobState::pending && ending != JobState::running && name == name_of(ending)) {
        state = ending;
        return;
      }
    }
    throw std::invalid_argument("a job cannot end as " + name);
  }

  void operator()(Value& value) const {
    const char first = json->peek();
    if (first == 't' || first == 'f') {
      (*this)(value.data.emplace<bool>());
    } else if (first == '"') {
      (*this)(value.data.emplace<std::string>());
    } else if (first == '[') {
      (*this)(value.data.emplace<Value::List>());
    } else if (first == '{') {
      (*this)(value.data.emplace<double>());
    } else if (!json->take("null")) {
      std::visit([&](auto number) { value.data = number; }, json->number());
    }
  }

  template <typename Item>
  void operator()(std::vector<Item>& items) const {
    json->items([&] { (*this)(items.emplace_back()); });
  }

  template <typename Item, typename Less>
  void operator()(std::map<std::string, Item, Less>& items) const {
    json->members([&](std::string_view key) {
      (*this)(items.emplace_hint(items.end(), key, Item{})->second);
    });
  }
};

/// Applies what Encoder loses.
struct Flattener {
  template <typename Scalar>
  requires std::is_scalar_v<Scalar>
  void operator()(Scalar /*kept exactly*/) const {}

  void operator()(std::string& text) const { text = repaired_text(text); }

  void operator()(std::optional<std::string>& text) const {
    if (text) {
      (*this)(*text);
    }
  }

  void operator()(Value& value) const {
    if (value.is<Path>()) {
      value.data = repaired_text(value.as<Path>().written);
    } else if (value.is<JsonText>()) {
      const std::string json = repaired_text(value.as<JsonText>().json);
      value = json == "null" ? Value{} : Value{json};
    } else if (auto* text = std::get_if<std::string>(&value.data)) {
      (*this)(*text);
    } else if (auto* items = std::get_if<Value::List>(&value.data)) {
      (*this)(*items);
    }
  }

  template <typename Item>
  void operator()(std::vector<Item>& items) const {
    for (Item& item : items) {
      (*this)(item);
    }
  }

  template <typename Item, typename Less>
  void operator()(std::map<std::string, Item, Less>& items) const {
    for (auto& [key, item] : std::exchange(items, {})) {
      (*this)(item);
      items[repaired_text(key)] = std::move(item);
    }
  }
};

std::string type_of(std::string_view json) {
  constexpr std::string_view kKey = R"(,"type":")";
  // encode() puts it last, where it is found without reading the rest.
  const std::string_view body = json.substr(0, json.size() - 2);
  if (const size_t start = body.rfind('"') + 1;
      json.ends_with("\"}") && body.substr(0, start).ends_with(kKey)) {
    return std::string(body.substr(start));
  }
  std::optional<std::string> type;
  JsonCursor cursor(json);
  cursor.members(
      [&](std::string_view key) { key == "type" ? Decoder{&cursor}(type) : cursor.skip(); });
  if (!type) {
    throw std::invalid_argument("it has no type");
  }
  return *type;
}

template <size_t Index = 0>
std::optional<Event> decode_as(std::string_view type, JsonCursor& json) {
  if constexpr (Index == kTypes.size()) {
    return std::nullopt;
  } else {
    if (type != kTypes[Index]) {
      return decode_as<Index + 1>(type, json);
    }
    std::variant_alternative_t<Index, Event> event;
    json.members([&](std::string_view key) {
      bool is_known = false;
      for_each_field(event, [&](std::string_view name, auto& member) {
        if (name == key) {
          Decoder{&json}(member);
          is_known = true;
        }
      });
      if (!is_known) {
        json.skip();
      }
    });
    if constexpr (requires { event.job; }) {
      if (event.job.empty()) {
        throw std::invalid_argument("it names no job");
      }
    }
    return event;
  }
}

}  // namespace

std::string encode(const Event& event) {
  std::string json = "{";
  const auto add = [&](const char* key, const auto& member) { Encoder{&json}.field(key, member); };
  std::visit([&](const auto& alternative) { for_each_field(alternative, add); }, event);
  // Last, because a base is named by the hash of its record, whose keys have always been sorted.
  add("type", std::string(kTypes.at(event.index())));
  json += '}';
  return json;
}

void make_as_stored(Event& event) {
  const auto flatten = [](const char* /*key*/, auto& member) { Flattener{}(member); };
  std::visit([&](auto& alternative) { for_each_field(alternative, flatten); }, event);
}

std::optional<Event> decode(std::string_view json) {
  JsonCursor cursor(json);
  return decode_as(type_of(json), cursor);
}

bool is_detail(std::string_view json) {
  const std::string type = type_of(json);
  return type == "point" || type == "decision";
}

std::optional<int> decode_header(std::string_view json) {
  const Json parsed = Json::parse(json.begin(), json.end(), nullptr, /*allow_exceptions=*/false);
  if (!parsed.is_object() || parsed.value("format", Json()) != "packrun-journal" ||
      !parsed.value("version", Json()).is_number_integer()) {
    return std::nullopt;
  }
  return parsed.at("version").get<int>();
}

}  // namespace packrun::record
