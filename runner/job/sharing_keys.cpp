#include "runner/job/sharing_keys.h"

#include "runner/job/job_keys.h"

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

/// Spells out every setting that has the effect. It runs for each job of a manifest, so it walks
/// the two layers of the settings in step, and copies neither.
template <Effects effect>
std::string spell(const Settings& settings, Reals reals) {
  static const std::set<KeyPattern> parts = keys_affecting(effect);
  const Settings::Entries& own = settings.own();
  const Settings::Entries& base = settings.base() ? *settings.base() : own;
  std::string text;
  for (const KeyPattern& part : parts) {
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
      if (!value.is_none()) {
        spell_value(value, reals, text.append(key).append("="));
        text += ';';
      }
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
  return spell<Effects::data>(settings, Reals::exact) + loss_on_values(settings);
}

std::string computation_key(const Settings& settings) {
  return spell<Effects::kernels>(settings, Reals::zero_or_not);
}

std::string inspection_key(const Settings& settings) {
  return dataset_key(settings) + computation_key(settings) +
         spell<Effects::validation>(settings, Reals::exact);
}

std::string model_key(const Settings& settings) {
  return spell<Effects::model>(settings, Reals::exact);
}

}  // namespace packrun
