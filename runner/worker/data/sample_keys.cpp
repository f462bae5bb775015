#include "runner/worker/data/sample_keys.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "formats/listing.h"
#include "runner/worker/plan/setting_error.h"
#include "runner/worker/plugin_host/conventions.h"
#include "runner/worker/plugin_host/plugin_library.h"

namespace packrun::worker {
namespace {

/// Integers in the order of the numbers.
int64_t ordered_bits(double number) {
  const auto bits = std::bit_cast<int64_t>(std::abs(number));
  return number < 0 ? -bits : bits;
}

/// The same for a whole number, whatever its type.
int64_t group_bits(double number) {
  return number == std::floor(number) && std::abs(number) < 0x1p63 ? static_cast<int64_t>(number)
                                                                   : std::bit_cast<int64_t>(number);
}

template <typename Number>
std::vector<Number> numbers_in(const at::Tensor& tensor) {
  const at::Tensor converted = tensor.to(c10::CppTypeToScalarType<Number>()).contiguous();
  const auto* first = converted.const_data_ptr<Number>();
  return {first, first + converted.numel()};
}

}  // namespace

SampleKeys::Key::Key(const Settings& settings, const char* key) : setting(key) {
  if (!settings.has(key)) {
    return;
  }
  const PluginLibrary& library = load_plugin(settings.get<Path>("dataset.plugin").resolved);
  is_plugins = std::ranges::any_of(library.description.parameters, [&](const Parameter& parameter) {
    return "dataset." + parameter.name == setting;
  });
  field = is_plugins ? setting : settings.get<std::string>(key);
}

at::Tensor SampleKeys::Key::find(Split split, const sdk::Tensors& chunk) const {
  const at::Tensor* tensor = field.empty() ? nullptr : chunk.find(field);
  if (tensor == nullptr && !field.empty() && !is_plugins && split != Split::test) {
    std::vector<std::string> names;
    for (const sdk::NamedTensor& each : chunk) {
      names.push_back(each.name);
    }
    throw SettingError(setting, c10::str("`", name_of(split), "` has no field `", field, "`"),
                       "it has " + formats::listing(names));
  }
  if (tensor != nullptr && tensor->numel() != tensor->size(0)) {
    throw SettingError(
        setting, c10::str("`", setting, "` needs one value for each sample, and a ", "sample of `",
                          name_of(split), "` has the shape ", tensor->sizes().slice(1)));
  }
  return tensor != nullptr ? *tensor : at::Tensor();
}

size_t SampleKeys::Key::rank() {
  std::vector<int64_t> distinct;
  // Growing would hold them twice.
  distinct.reserve(values[Split::train].size() + values[Split::val].size() +
                   values[Split::test].size());
  for (const Split split : kSplits) {
    std::ranges::unique_copy(values[split], std::back_inserter(distinct));
  }
  std::ranges::sort(distinct);
  distinct.erase(std::ranges::unique(distinct).begin(), distinct.end());
  for (const Split split : kSplits) {
    numbers[split].reserve(values[split].size());
    for (const int64_t value : std::exchange(values[split], {})) {
      numbers[split].push_back(
          static_cast<int32_t>(std::ranges::lower_bound(distinct, value) - distinct.begin()));
    }
  }
  return distinct.size();
}

SampleKeys::SampleKeys(const Settings& settings)
    : group_(settings, kGroupKey), time_(settings, kTimeKey) {}

bool SampleKeys::hides(const std::string& field) const {
  return field == kRowField || (field != kInputName && field != kTargetName && !field.empty() &&
                                (field == group_.field || field == time_.field));
}

void SampleKeys::add(Split split, int64_t first, int64_t count, const sdk::Tensors& chunk) {
  for (Key* key : {&group_, &time_}) {
    const at::Tensor tensor = key->find(split, chunk);
    if (!tensor.defined()) {
      continue;
    }
    constexpr int64_t kMostSamples = 700'000'000;  // the ranks of three splits fit in 31 bits
    if (count > kMostSamples) {
      throw SettingError(key->setting,
                         c10::str("`", name_of(split), "` has ", count,
                                  " samples; the limit for this key is ", kMostSamples));
    }
    std::vector<int64_t>& values = key->values[split];
    values.reserve(count);
    if (key == &group_ && !tensor.is_floating_point()) {
      std::ranges::copy(numbers_in<int64_t>(tensor), std::back_inserter(values));
      continue;
    }
    // Rounding may make two times equal, which only keeps them together.
    for (const double number : numbers_in<double>(tensor)) {
      if (!std::isfinite(number) || number == -0x1p63) {  // which is NumPy's NaT
        throw SettingError(key->setting,
                           c10::str("sample ", values.size(), " of `", name_of(split),
                                    "` (counting from 0) has no value for `", key->setting, "`"),
                           "mend or remove that sample");
      }
      values.push_back(key == &group_ ? group_bits(number) : ordered_bits(number));
    }
  }
  if (const at::Tensor* rows = chunk.find(kRowField)) {
    std::vector<Shift>& shifts = shifts_[split];
    int64_t sample = first;
    for (const int64_t row : numbers_in<int64_t>(*rows)) {
      if (row - sample != (shifts.empty() ? 0 : shifts.back().rows)) {
        shifts.push_back({sample, row - sample});
      }
      ++sample;
    }
  }
}

void SampleKeys::finish() {
  time_.rank();
  // So that folds do not depend on how the groups are spelt.
  std::vector<int32_t> places(group_.rank(), -1);
  int32_t seen = 0;
  for (const Split split : kSplits) {
    for (int32_t& number : group_.numbers[split]) {
      places[number] = places[number] < 0 ? seen++ : places[number];
      number = places[number];
    }
  }
}

void SampleKeys::find_rows(Split split, std::span<int64_t> samples) const {
  const std::vector<Shift>& shifts = shifts_[split];
  for (int64_t& sample : samples) {
    const auto next = std::ranges::upper_bound(shifts, sample, {}, &Shift::sample);
    sample += next == shifts.begin() ? 0 : next[-1].rows;
  }
}

}  // namespace packrun::worker
