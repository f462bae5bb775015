#include "runner/job/sharing_keys.h"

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

/// Spells out every setting that starts with one of `prefixes`. It runs for each job of a manifest,
/// so it walks the two layers of the settings in step, and copies neither.
std::string spell(const Settings& settings, std::initializer_list<std::string_view> prefixes,
                  Reals reals) {
  const Settings::Entries& own = settings.own();
  const Settings::Entries& base = settings.base() ? *settings.base() : own;
  std::string text;
  for (const std::string_view prefix : prefixes) {
    auto in_own = own.lower_bound(prefix);
    auto in_base = base.lower_bound(prefix);
    while (true) {
      const bool own_has = in_own != own.end() && in_own->first.starts_with(prefix);
      const bool base_has = in_base != base.end() && in_base->first.starts_with(prefix);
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
  return spell(settings, {"dataset."}, Reals::exact) + loss_on_values(settings);
}

std::string computation_key(const Settings& settings) {
  return spell(settings,
               {"task", "model.", "batch_size", "precision", "deterministic", "loss", "augment.",
                "optimizer.name", "optimizer.momentum", "optimizer.amsgrad", "clip_grad_norm",
                "threads", "fuse", "optimizer.eps", "metrics", "trainable"},
               Reals::zero_or_not);
}

std::string inspection_key(const Settings& settings) {
  return dataset_key(settings) + computation_key(settings) +
         spell(settings,
               {"model.", "weights", "split", "save.", "epochs", "steps", "validate_every", "from",
                "early_stop.metric", "untrained", "stochastic_eval", "bidirectional"},
               Reals::exact);
}

std::string model_key(const Settings& settings) {
  return spell(settings, {"task", "model.", "loss", "seed"}, Reals::exact);
}

}  // namespace packrun
