#include "runner/worker/data/target.h"

#include <ATen/ops/tensor.h>

#include <algorithm>
#include <map>
#include <set>

#include "formats/bytes.h"
#include "formats/listing.h"
#include "formats/text/spelling.h"
#include "runner/job/sharing_keys.h"
#include "runner/worker/plan/job_plan.h"
#include "runner/worker/plan/setting_error.h"
#include "runner/worker/plugin_host/conventions.h"
#include "runner/worker/plugin_host/python_plugin.h"

namespace packrun::worker {
namespace {

constexpr const char* kNormalizeTargetKey = "dataset.normalize_y";
constexpr const char* kTargetRemedy =
    "state `target: values` if it holds quantities, or else `target: classes`";

/// The weights' target, if `field` could hold the same.
const TargetStatistics* matching_target(const SavedPreprocessing& inherited,
                                        const FieldSummary& field) {
  const std::optional<TargetStatistics>& saved = inherited.saved.target;
  if (!saved || saved->kind == TargetStatistics::Kind::input) {
    return nullptr;
  }
  const bool matches =
      saved->kind == TargetStatistics::Kind::classes
          ? field.all_whole && field.shape.size() == saved->shape.size()
          : c10::multiply_integers(field.shape) == c10::multiply_integers(saved->shape);
  return matches ? &*saved : nullptr;
}

std::string numbering_of(const std::vector<std::string>& names) {
  std::vector<std::string> items;
  items.reserve(names.size());
  for (const std::string& name : names) {
    items.push_back(c10::str(formats::quoted_text(name), " = ", items.size()));
  }
  return formats::listing(items);
}

/// Labels such as 1, 2 and "3+" are text, but a file that lacks the last holds only numbers. This
/// names those that occur, and leaves the others empty.
std::vector<std::string> numbers_as_names(const SampleSummary& summary, int64_t classes) {
  std::vector<std::string> names(static_cast<size_t>(classes));
  for (const Split split : kSplits) {
    summary.labels[split].visit_all([&](double label) {
      if (label >= 0 && label < static_cast<double>(classes)) {  // or else it is ignored
        names[static_cast<size_t>(label)] = std::to_string(static_cast<int64_t>(label));
      }
    });
  }
  return names;
}

bool is_number(const std::string& name) {
  return name.find_first_not_of("0123456789") == std::string::npos;
}

/// Labels such as the folders 0, 1 and 2 state their own numbers.
bool name_their_numbers(const std::vector<std::string>& names) {
  int64_t number = 0;
  return std::ranges::all_of(
      names, [&](const std::string& name) { return name == std::to_string(number++); });
}

/// Other names for the same classes are fine. A known name at another number is not.
void check_stated_labels(const std::vector<std::string>& names, const TargetStatistics& saved,
                         std::vector<SettingIssue>& warnings) {
  const std::set<std::string_view> known(saved.labels.begin(), saved.labels.end());
  const std::string message =
      "the weights number the classes otherwise: " + numbering_of(saved.labels);
  const char* remedy = "leave `labels` out to use their numbering";
  for (size_t number = 0; number < names.size(); ++number) {
    if (known.contains(names[number]) &&
        (number >= saved.labels.size() || saved.labels[number] != names[number])) {
      throw SettingError(kLabelsKey, message, remedy);
    }
  }
  if (saved.labels != names) {
    warnings.push_back({false, kLabelsKey, message, remedy});
  }
}

/// "classes" or "values" if the job's other keys or its weights say so; otherwise empty.
std::string implied_target(const Settings& settings, const FieldSummary& field,
                           const TargetStatistics* saved) {
  const std::string loss = loss_on_values(settings);
  if (!loss.empty() && (loss != "bce" || !field.shape.empty())) {
    return "values";
  }
  if (saved != nullptr) {
    return saved->kind == TargetStatistics::Kind::classes ? "classes" : "values";
  }
  return target_by_scores(settings) == "values" ? "values" : "";
}

}  // namespace

std::string target_by_scores(const Settings& settings) {
  if (settings.get_or<std::string>("loss", "") == "cross_entropy") {
    return "classes";
  }
  const std::vector<std::string> metrics = settings.texts("metrics");
  if (metrics.empty()) {
    return "";
  }
  return std::ranges::all_of(metrics, is_of_quantities) ? "values" : "classes";
}

Target::Target(const Settings& settings, const Samples& samples,
               const SavedPreprocessing& inherited, std::vector<SettingIssue>& warnings)
    : ignored_label_(ignored_label(settings)),
      has_ignored_label_(samples.summary().has_ignored_label) {
  const FieldSummary* field = samples.summary().find(kTargetName);
  const auto stated = settings.get_or<std::string>("dataset.target", "");
  const std::optional<TargetStatistics>& saved_target = inherited.saved.target;
  const bool continues_autoencoder = stated.empty() && saved_target &&
                                     saved_target->kind == Kind::input &&
                                     (field == nullptr || !inherited.trains);
  const TargetStatistics* saved = nullptr;
  if (stated == "input" || continues_autoencoder) {
    const FieldSummary* input = samples.summary().find(kInputName);
    if (input == nullptr) {
      throw SettingError("dataset.target", "`target: input` needs an input `x`, and there is none");
    }
    statistics_ = {.kind = Kind::input};
    present_ = input->present;
  } else if (field != nullptr) {
    saved = matching_target(inherited, *field);
    present_ = field->present;
    find_kind(settings, samples, *field, inherited, warnings);
    if (has_classes()) {
      number_classes(settings, samples, saved, warnings);
    }
  } else if (saved_target && saved_target->kind != Kind::input && inherited.predicts) {
    statistics_ = saved_target;
    return;
  } else {
    // A model can then still be sized to make predictions.
    classes_without_target_ = settings.get_or("dataset.classes", samples.class_count());
  }
  choose_scale(settings, inherited, saved, warnings);
}

void Target::find_kind(const Settings& settings, const Samples& samples, const FieldSummary& field,
                       const SavedPreprocessing& inherited, std::vector<SettingIssue>& warnings) {
  const SampleSummary& summary = samples.summary();
  const int64_t stated_classes = settings.get_or("dataset.classes", samples.class_count());
  auto stated = settings.get_or<std::string>("dataset.target", "");
  if (stated.empty() && stated_classes == 0) {
    stated = implied_target(settings, field, matching_target(inherited, field));
  }
  if (stated.empty() && stated_classes == 0 && samples.python()) {
    stated = settings.get<bool>(kNormalizeTargetKey) ? "values" : samples.python()->target;
  }
  if (stated.empty() && stated_classes == 0) {
    const std::string doubt = look_like_labels(summary, field)
                                  ? sign_of_quantities(summary, !samples.legend().columns.empty())
                                  : "";
    if (settings.get<bool>(kNormalizeTargetKey) &&
        (!look_like_labels(summary, field) || !doubt.empty())) {
      stated = "values";
    } else if (inherited.trains && target_by_scores(settings).empty()) {
      // A model that is only scored has settled this by its number of outputs.
      check_fractions(summary, field);
      if (!doubt.empty()) {
        throw SettingError("dataset", "`y` holds whole numbers that may be quantities: " + doubt,
                           kTargetRemedy);
      }
    }
  }
  const int64_t classes = count_classes(summary, field, stated, stated_classes);
  // A model's own loss would broadcast a column against another shape.
  const bool keeps_column = field.is_column && classes == 0;
  statistics_ = {.kind = classes > 0 ? Kind::classes : Kind::values,
                 .shape = keeps_column ? std::vector<int64_t>{1} : field.shape,
                 .classes = classes};
  if (classes == 0 || !stated.empty() || stated_classes > 0) {
    return;
  }
  if (const std::string doubt = doubt_about_labels(summary, classes); !doubt.empty()) {
    warnings.push_back({false, "dataset", doubt, kTargetRemedy});
  }
}

void Target::number_classes(const Settings& settings, const Samples& samples,
                            const TargetStatistics* saved, std::vector<SettingIssue>& warnings) {
  TargetStatistics& own = statistics_.value();
  const std::vector<std::string>& names = samples.legend().class_names;
  const bool states_count = settings.has("dataset.classes");
  const bool states_labels = settings.has(kLabelsKey);
  const bool knows_labels = saved != nullptr && !saved->labels.empty();
  plugin_numbered_classes_ = samples.class_count() > 0 && !states_count;
  if (std::ssize(names) == own.classes) {
    own.labels = names;
  }
  if (states_labels) {
    if (knows_labels) {
      check_stated_labels(names, *saved, warnings);
    }
  } else if (!names.empty() && knows_labels) {
    renumber(names, *saved);
  } else if (!names.empty()) {
    const bool predicts_quantities = saved != nullptr && !saved->mean.empty();  // refused later
    if (samples.count(Split::train) == 0 && !name_their_numbers(names) && !predicts_quantities) {
      throw SettingError("dataset",
                         "the weights do not say how they number text labels, and these files "
                         "alone would give " +
                             numbering_of(names),
                         "list every class of the model, in its order, in `labels`");
    }
  } else if (saved != nullptr && !states_count) {
    if (own.shape.empty() && std::ranges::any_of(saved->labels, is_number)) {
      renumber(numbers_as_names(samples.summary(), own.classes), *saved);
    } else if (saved->classes >= own.classes) {
      own.classes = saved->classes;
      own.labels = saved->labels;
    }
  }
}

void Target::renumber(const std::vector<std::string>& names, const TargetStatistics& saved) {
  std::map<std::string, int64_t> known;
  for (int64_t number = 0; number < saved.classes; ++number) {
    known[saved.labels[number]] = number;
    known.emplace(formats::canonical_spelling(saved.labels[number]), number);
  }
  std::vector<int64_t> numbers;
  for (const std::string& name : names) {
    const auto found = known.find(known.contains(name) ? name : formats::canonical_spelling(name));
    if (found == known.end() && !name.empty()) {
      std::vector<std::string> both = saved.labels;
      both.push_back(name);
      formats::refuse_two_forms(both);
      throw SettingError("dataset",
                         c10::str("the data has the label ", formats::quoted_text(name),
                                  ", and the weights know only ", numbering_of(saved.labels)),
                         "to train on other classes, leave the last layer out with `weights_skip`");
    }
    numbers.push_back(found != known.end() ? found->second : 0);
  }
  class_numbers_ = at::tensor(numbers, at::kLong);
  statistics_.value().classes = saved.classes;
  statistics_.value().labels = saved.labels;
}

void Target::choose_scale(const Settings& settings, const SavedPreprocessing& inherited,
                          const TargetStatistics* saved, std::vector<SettingIssue>& warnings) {
  const bool is_asked_for = settings.get<bool>(kNormalizeTargetKey);
  if (saved != nullptr && !saved->mean.empty()) {
    if (!is(Kind::values) || loss_on_values(settings) == "bce") {
      throw SettingError("dataset",
                         "the weights were trained with `normalize_y`, so they predict quantities, "
                         "and this job takes `y` for labels",
                         "use `target: values` with mse or mae, or leave the last layer out with "
                         "`weights_skip`");
    }
    statistics_.value().mean = saved->mean;
    statistics_.value().deviation = saved->deviation;
    return;
  }
  if (!is_asked_for) {
    return;
  }
  if (!is(Kind::values)) {
    throw SettingError(kNormalizeTargetKey,
                       c10::str("`normalize_y` is for a `y` that holds quantities, and this ",
                                has_classes() ? "one holds classes" : "job has none"),
                       has_classes() ? "remove it, or state `target: values`" : "remove it");
  }
  if (saved != nullptr) {
    warnings.push_back({false, kNormalizeTargetKey,
                        c10::str("the weights were trained without `normalize_y`, so ",
                                 inherited.trains ? "they start out predicting on another scale"
                                                  : "it is not applied")});
  }
  needs_measuring_ = saved == nullptr || inherited.trains;
  if (needs_measuring_ && !present_[Split::train]) {
    throw SettingError(kNormalizeTargetKey,
                       "`normalize_y` measures the `y` of a `train` split, and there is none",
                       "add it, or use weights that packrun saved from it");
  }
}

void Target::standardize(const ChunkSource& training_part) {
  if (needs_measuring_) {
    TargetStatistics& own = statistics_.value();
    const Moments moments = measure_channels(training_part, c10::multiply_integers(own.shape), 1);
    own.mean = doubles_of(moments.mean);
    own.deviation = doubles_of(moments.deviation.masked_fill(moments.deviation.eq(0), 1));
  }
}

void Target::describe(DataDescription& data) {
  if (!statistics_) {
    data.classes = classes_without_target_;
    return;
  }
  TargetStatistics& own = *statistics_;
  if (own.kind == Kind::input) {
    own.shape = data.find_input(kInputName)->shape;
  }
  data.target = {kTargetName, own.shape,
                 own.classes > 0 ? kernels::Storage::integers : kernels::Storage::floats,
                 own.classes};
  data.classes = own.classes;
  if (own.classes > 0 &&
      (has_ignored_label_ || (ignored_label_ >= 0 && ignored_label_ < own.classes))) {
    data.ignored_label = ignored_label_;
  }
  data.plugin_numbered_classes = plugin_numbered_classes_;
  data.target_is_input = own.kind == Kind::input;
  data.target_mean = own.mean;
  data.target_deviation = own.deviation;
  data.has_target = present_;
}

at::Tensor Target::prepare(const at::Tensor& rows) const {
  if (class_numbers_.defined()) {
    const at::Tensor labels = rows.to(at::kLong).flatten();
    const at::Tensor known = labels.clamp(0, class_numbers_.numel() - 1);
    return class_numbers_.index_select(0, known).where(known.eq(labels), labels);
  }
  const TargetStatistics& own = statistics_.value();
  if (own.mean.empty()) {
    return rows;
  }
  return rows.to(at::kDouble)
      .reshape({rows.size(0), -1})
      .sub(at::tensor(own.mean, at::kDouble))
      .div(at::tensor(own.deviation, at::kDouble));
}

}  // namespace packrun::worker
