#include "runner/job/sharing_keys.h"

#include <utility>
#include <vector>

#include "runner/job/job_keys.h"
#include "runner/job/python_call.h"

namespace packrun {
namespace {

enum class Reals { exact, zero_or_not };

void spell_value(const Value& value, Reals reals, std::string& text) {
  if (value.is<double>() && reals == Reals::zero_or_not) {
    text += value.as<double>() == 0 ? '0' : 'x';
  } else if (value.is<Path>() || value.is<std::string>()) {
    const std::string& word =
        value.is<Path>() ? value.as<Path>().resolved : value.as<std::string>();
    text.append(std::to_string(word.size())).append(":").append(word);
  } else {
    text += canonical_json(value);
  }
}

/// Each with a value that is not spelt out: the default of a key that came after the ranked ones,
/// so that it leaves the profiles in a cache their names.
std::vector<std::pair<KeyPattern, Value>> parts_with(Effects effect) {
  std::vector<std::pair<KeyPattern, Value>> parts;
  for (const KeyPattern& part : keys_affecting(effect)) {
    const bool is_new = effect == Effects::kernels && part.rank == JobKey::kUnranked;
    const JobKey* key = is_new ? find_job_key(part.name) : nullptr;
    parts.emplace_back(part, key != nullptr ? key->parameter.default_value : Value{});
  }
  return parts;
}

/// Spells out every setting that has the effect. It runs for each job of a manifest, so it walks
/// the two layers of the settings in step, and copies neither.
template <Effects effect>
std::string spell(const Settings& settings, Reals reals) {
  static const auto parts = parts_with(effect);
  const Settings::Entries& own = settings.own();
  const Settings::Entries& base = settings.base() ? *settings.base() : own;
  std::string text;
  for (const auto& [part, unspelt] : parts) {
    auto in_own = own.lower_bound(part.name);
    auto in_base = base.lower_bound(part.name);
    while (true) {
      const bool own_has = in_own != own.end() && part.covers(in_own->first);
      const bool base_has = in_base != base.end() && part.covers(in_base->first);
      if (!own_has && !base_has) {
        break;
      }
      const bool takes_own = own_has && (!base_has || in_own->first <= in_base->first);
      const auto& [key, value] = takes_own ? *in_own++ : *in_base;
      if (base_has && in_base->first == key) {
        ++in_base;
      }
      if (!value.is_none() && value != unspelt) {
        spell_value(value, reals, text.append(key).append("="));
        text += ';';
      }
    }
  }
  return text;
}

std::string spell_objects(const Settings& settings, std::initializer_list<std::string_view> groups,
                          Reals reals = Reals::exact) {
  std::string text;
  for (const std::string_view group : groups) {
    if (is_python(settings, group)) {
      const std::string prefix = std::string(group) + '.';
      Settings alike = settings;
      for (const auto& [key, value] : settings.flatten(prefix)) {
        if (value.is<double>() && (reals == Reals::zero_or_not || prefix + key == "optimizer.lr")) {
          alike.set(prefix + key, {value.as<double>() == 0 ? 0.0 : 1.0});
        }
      }
      text.append(group).append(python_call(alike, prefix));
    }
  }
  return text;
}

}  // namespace

std::string loss_on_values(const Settings& settings) {
  const auto loss = settings.get_or<std::string>("loss", "");
  return loss == "mse" || loss == "mae" || loss == "bce" ? loss : "";
}

std::string dataset_key(const Settings& settings) {
  return spell<Effects::data>(settings, Reals::exact) + loss_on_values(settings) +
         spell_objects(settings, {"dataset"});
}

std::string computation_key(const Settings& settings) {
  return spell<Effects::kernels>(settings, Reals::zero_or_not) +
         spell_objects(settings, {"model", "loss", "optimizer", "schedule"}, Reals::zero_or_not) +
         (is_python(settings, "schedule") ? display_text(settings.at("schedule.every")) : "");
}

std::string trial_key(const Settings& settings) {
  return computation_key(settings) + spell<Effects::validation>(settings, Reals::exact) +
         spell_objects(settings, {"model", "loss", "optimizer", "schedule"});
}

std::string inspection_key(const Settings& settings) {
  return dataset_key(settings) + trial_key(settings);
}

std::string model_key(const Settings& settings) {
  return spell<Effects::model>(settings, Reals::exact) + spell_objects(settings, {"model", "loss"});
}

}  // namespace packrun
