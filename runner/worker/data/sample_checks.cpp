#include "runner/worker/data/sample_checks.h"

#include <ATen/ops/aminmax.h>

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <map>
#include <unordered_map>

#include "runner/worker/plan/setting_error.h"

namespace packrun::worker {
namespace {

constexpr double kLargestFloat = std::numeric_limits<float>::max();
constexpr double kMostClasses = 1 << 24;
// So few whole numbers are labels even if some are missing, as they are in a small test set.
constexpr double kFewClasses = 20;
constexpr size_t kLeastSamplesPerClass = 5;

/// Bytes that hold an image in one split and floats in another would be scaled differently.
const char* family_of(at::ScalarType type) {
  if (type == at::kByte) {
    return "bytes";
  }
  return at::isFloatingType(type) ? "real numbers" : "whole numbers";
}

FieldSummary& entry_for(std::vector<FieldSummary>& fields, Split split, const std::string& name,
                        const at::Tensor& tensor) {
  std::vector<int64_t> shape = tensor.sizes().slice(1).vec();
  const bool is_column = name == kTargetName && shape == std::vector<int64_t>{1};
  if (is_column) {
    shape.clear();
  }
  auto field = std::ranges::find(fields, name, &FieldSummary::name);
  if (field == fields.end()) {
    field = fields.insert(field, {name, shape, tensor.scalar_type(), {}, is_column});
  }
  const std::string key = key_of(split);
  if (tensor.numel() == 0 || tensor[0].numel() > std::numeric_limits<int>::max() / 2) {
    throw SettingError(key, c10::str("a sample of `", name, "` has the shape ",
                                     at::IntArrayRef(shape), ", which is empty or too large"));
  }
  if (shape != field->shape) {
    throw SettingError(
        key, c10::str("a sample of `", name, "` has the shape ", at::IntArrayRef(shape), " in `",
                      name_of(split), "`, and earlier ones had ", at::IntArrayRef(field->shape)));
  }
  if (name == kInputName && (tensor.scalar_type() == at::kByte) != (field->type == at::kByte)) {
    throw SettingError(key,
                       c10::str("`x` holds ", family_of(tensor.scalar_type()), " in `",
                                name_of(split), "` but ", family_of(field->type), " elsewhere"),
                       "save every split with one type: only bytes are divided by 255");
  }
  if (at::isFloatingType(tensor.scalar_type()) && field->type != at::kDouble) {
    field->type = tensor.scalar_type();
  }
  field->present[split] = true;
  return *field;
}

/// Most operators lack kernels for the other types.
at::Tensor comparable(const at::Tensor& tensor) {
  const at::ScalarType type = tensor.scalar_type();
  return type == at::kByte || type == at::kFloat || type == at::kLong ? tensor
                                                                      : tensor.to(at::kDouble);
}

/// How many samples have each label.
std::unordered_map<double, int64_t> count_labels(const SampleSummary& summary) {
  std::unordered_map<double, int64_t> counts;
  for (const Split split : kSplits) {
    summary.labels[split].visit_all([&](double label) { ++counts[label]; });
  }
  if (summary.ignored_label != 0) {  // which is still one of the model's classes
    counts.erase(summary.ignored_label);
  }
  return counts;
}

/// Whether the top quarter of the range has under a quarter of its share of the samples.
bool thin_out(const std::map<double, int64_t>& counts) {
  constexpr double kLeastExpected = 10;
  const double largest = counts.rbegin()->first;
  const double range = largest - counts.begin()->first + 1;
  const double top = std::floor(range / 4);
  double all = 0;
  double at_top = 0;
  for (const auto& [label, count] : counts) {
    all += static_cast<double>(count);
    at_top += label > largest - top ? static_cast<double>(count) : 0;
  }
  const double expected = all * top / range;
  return expected >= kLeastExpected && at_top < expected / 4;
}

}  // namespace

std::string SampleValue::to_string() const {
  return c10::str(std::setprecision(12), value, ", in sample ", sample, " of `", name_of(split),
                  "` (counting from 0)");
}

void SampleSummary::add(Split split, int64_t first_sample, const sdk::Tensors& chunk) {
  for (const auto& [name, tensor] : chunk) {
    FieldSummary& field = entry_for(fields, split, name, tensor);
    const at::Tensor given = comparable(tensor).flatten();
    at::Tensor values = given;
    if (name == kTargetName) {
      const at::Tensor is_ignored = given.to(at::kDouble).eq(ignored_label);
      has_ignored_label = has_ignored_label || is_ignored.any().item<bool>();
      values = given.masked_fill(is_ignored, 0);
    }
    const auto value_at = [&](const at::Tensor& position) {
      const auto index = position.item<int64_t>();
      return SampleValue{values[index].item<double>(), split,
                         first_sample + index / (values.numel() / tensor.size(0))};
    };
    const auto [low, high] = at::aminmax(values);
    const auto smallest = low.item<double>();
    const auto largest = high.item<double>();
    if (!(smallest >= -kLargestFloat && largest <= kLargestFloat)) {
      const SampleValue bad = value_at(values.abs().le(kLargestFloat).to(at::kByte).argmin());
      throw SettingError(key_of(bad.split), c10::str("`", name, "` holds ", bad.to_string()),
                         "every number must be finite in float32: mend or remove that sample");
    }
    // No message names the sample of an input's extreme, and finding it is slow.
    if (smallest < field.smallest.value) {
      field.smallest = name == kInputName ? SampleValue{smallest} : value_at(values.argmin());
    }
    if (largest > field.largest.value) {
      field.largest = name == kInputName ? SampleValue{largest} : value_at(values.argmax());
    }
    field.has_negatives[split] = field.has_negatives[split] || smallest < 0;
    if (name == kInputName && field.type != at::kByte) {
      field.sum[split] += values.sum().item<double>();
    }
    if (name != kTargetName) {
      continue;
    }
    field.all_whole =
        field.all_whole && (!values.is_floating_point() || values.equal(values.round()));
    if (split == Split::train && !field.all_whole) {
      labels[split] = SampleLabels();
    } else if (field.shape.empty()) {
      const at::Tensor numbers = given.to(at::kFloat).contiguous();
      labels[split].add({numbers.const_data_ptr<float>(), static_cast<size_t>(numbers.numel())});
    }
  }
}

const FieldSummary* SampleSummary::find(std::string_view name) const {
  const auto found = std::ranges::find(fields, name, &FieldSummary::name);
  return found == fields.end() ? nullptr : &*found;
}

bool look_like_labels(const SampleSummary& summary, const FieldSummary& target) {
  if (!target.all_whole || !target.shape.empty() || target.smallest.value < 0) {
    return false;
  }
  if (target.largest.value >= kFewClasses &&
      (target.smallest.value > 1 || target.largest.value >= kMostClasses)) {
    return false;
  }
  std::vector<bool> occurs(static_cast<size_t>(target.largest.value) + 1);
  for (const Split split : kSplits) {
    summary.labels[split].visit_all([&](float label) {
      if (label >= 0 && label <= target.largest.value &&
          (label == 0 || label != summary.ignored_label)) {
        occurs[static_cast<size_t>(label)] = true;
      }
    });
  }
  const auto distinct = static_cast<size_t>(std::count(occurs.begin(), occurs.end(), true));
  const size_t count = summary.labels[Split::train].size() + summary.labels[Split::val].size() +
                       summary.labels[Split::test].size();
  const bool fill_their_range = 2 * static_cast<double>(distinct) > target.largest.value;
  return target.largest.value < kFewClasses ||
         (fill_their_range && count >= kLeastSamplesPerClass * distinct);
}

std::string sign_of_quantities(const SampleSummary& summary, bool is_column) {
  constexpr double kMostClassesOfColumn = 10;
  // Fewer values that grow rarer are as likely to be unbalanced classes.
  const double least_range = is_column ? 5 : 7;
  const auto unsorted = count_labels(summary);
  const std::map<double, int64_t> counts(unsorted.begin(), unsorted.end());
  if (counts.size() <= 2) {
    return "";
  }
  const double smallest = counts.begin()->first;
  const double range = counts.rbegin()->first - smallest + 1;
  const std::string span = c10::str("they run from ", smallest, " to ", counts.rbegin()->first);
  if (range >= least_range && thin_out(counts)) {
    return span + ", and the largest are rare";
  }
  if (is_column && range > static_cast<double>(counts.size())) {
    return span + ", with gaps";
  }
  return smallest > 1 || (is_column && range > kMostClassesOfColumn) ? span : "";
}

void check_fractions(const SampleSummary& summary, const FieldSummary& target) {
  const SampleLabels& trained = summary.labels[Split::train];  // none if it has fractions
  bool may_be_labels = trained.size() > 0;
  trained.visit_all(
      [&](double label) { may_be_labels = may_be_labels && label >= 0 && label < kFewClasses; });
  if (target.all_whole || !may_be_labels) {
    return;
  }
  for (const Split split : {Split::val, Split::test}) {
    const SampleLabels& labels = summary.labels[split];
    for (size_t sample = 0; sample < labels.size(); ++sample) {
      if (labels[sample] != std::floor(labels[sample])) {
        const SampleValue fraction{labels[sample], split, static_cast<int64_t>(sample)};
        throw SettingError(
            key_of(split),
            "`y` looks like class labels in `train`, and holds " + fraction.to_string(),
            "mend that sample, or state `target: values`");
      }
    }
  }
}

std::string doubt_about_labels(const SampleSummary& summary, int64_t classes) {
  const int64_t absent = classes - std::ssize(count_labels(summary));
  return absent == 0 ? ""
                     : c10::str("`y` is taken for labels of ", classes, " classes, of which ",
                                absent, " never occur", absent == 1 ? "s" : "");
}

int64_t count_classes(const SampleSummary& summary, const FieldSummary& target,
                      const std::string& stated_target, int64_t stated_classes) {
  const bool stated = stated_target == "classes" || stated_classes > 0;
  if (stated_target == "values" || (!stated && !target.all_whole)) {
    return 0;
  }
  if (!target.all_whole) {
    throw SettingError("dataset.target", "`y` holds fractions, which cannot be class labels",
                       "use `target: values`, without `classes`");
  }
  if (!stated && !target.shape.empty()) {
    throw SettingError(
        "dataset",
        c10::str("`y` holds whole numbers of shape ", at::IntArrayRef(target.shape),
                 " for each sample, which can mean several things"),
        "for one-hot labels, state `target: values` and `loss: cross_entropy`; for tags, `loss: "
        "bce`; for quantities, `target: values`; for a label at each position, `target: classes`");
  }
  if (!stated && !look_like_labels(summary, target)) {
    throw SettingError(
        "dataset",
        c10::str(
            "`y` holds whole numbers that do not look like class labels: the smallest value is ",
            target.smallest.to_string(), ", and the largest is ", target.largest.to_string()),
        "state `target: values` for quantities; for classes, number them from 0 and state `target: "
        "classes`");
  }
  const double limit = stated_classes > 0 ? static_cast<double>(stated_classes) : kMostClasses;
  for (const SampleValue& label : {target.smallest, target.largest}) {
    if (label.value < 0 || label.value >= limit) {
      throw SettingError(key_of(label.split), c10::str("`y` holds the label ", label.to_string()),
                         c10::str("labels run from 0 to ", static_cast<int64_t>(limit) - 1,
                                  "; `ignore_index` names one that stands for no class"));
    }
  }
  return stated_classes > 0 ? stated_classes
                            : std::max<int64_t>(2, static_cast<int64_t>(target.largest.value) + 1);
}

}  // namespace packrun::worker
