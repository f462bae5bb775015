// What the datasets whose splits are {x: ARRAY, y: ARRAY} have in common.
#pragma once

#include <ATen/ops/empty.h>
#include <packrun/dataset.h>

#include <algorithm>
#include <functional>
#include <optional>

#include "formats/arrays/array_tensor.h"
#include "formats/text/time.h"
#include "plugins/datasets/splits.h"
#include "plugins/datasets/text_labels.h"

namespace packrun::datasets {

/// Reads rows only as they are asked for. A Source is one array in a file, with the members of
/// formats::StoredSource.
template <typename Source>
class ArrayDataset : public sdk::Dataset {
 public:
  int64_t sample_count(const std::string& split) const override {
    const auto found = splits_.find(split);
    return found == splits_.end() ? 0 : found->second.front().source.shape().front();
  }

  sdk::Tensors read(const std::string& split, const at::Tensor& indices) const override {
    const std::vector<int64_t> rows = samples_of(indices);
    sdk::Tensors fields;
    for (const Field& field : splits_.at(split)) {
      fields.add(field.name, field.numbers.defined()
                                 ? field.numbers.index_select(0, indices)
                                 : formats::to_tensor(field.source.read_rows(rows)));
    }
    return fields;
  }

  int64_t class_count() const override { return std::ssize(class_names_); }
  std::vector<std::string> class_names() const override { return class_names_; }

 protected:
  /// Opens the file or key `name` as that field of a split. A FormatError is shown at its line.
  using Open = std::function<Source(const std::string& split, const std::string& field,
                                    const std::string& name)>;

  /// `form` shows how a split is written, for messages.
  ArrayDataset(const sdk::Settings& settings, std::string_view form, const Open& open) {
    for (const std::string split : kSplits) {
      std::vector<Field> fields;
      for (const auto& [name, key] : list_fields(settings, split)) {
        const auto array = settings.get<std::string>(key);
        add_field(settings,
                  {name, key, blaming(key, std::bind_front(std::cref(open), split, name, array))},
                  fields);
      }
      if (std::ranges::any_of(fields, is_input)) {
        splits_.emplace(split, std::move(fields));
      } else if (!fields.empty() || settings.has(split + ".path")) {
        throw sdk::ParameterError(split, c10::str("'", split, "' needs 'x', as in ", form));
      }
    }
    if (splits_.empty()) {
      throw std::runtime_error(c10::str("the dataset needs a split, such as train: ", form));
    }
    number_text_labels(settings);
  }

 private:
  struct Field {
    std::string name;
    std::string key;  ///< the parameter that names its array
    Source source;
    at::Tensor numbers;  ///< stands for `source` if that holds text
  };

  static bool is_input(const Field& field) {
    return field.name != "y" && field.name != kGroupField && field.name != kTimeField;
  }

  /// The name of each, and the parameter that names its array.
  static std::vector<std::pair<std::string, std::string>> list_fields(const sdk::Settings& settings,
                                                                      const std::string& split) {
    std::vector<std::pair<std::string, std::string>> fields;
    const auto add = [&](const std::string& name, const std::string& key) {
      if (settings.has(key)) {
        fields.emplace_back(name, key);
      }
    };
    const auto group = stated<std::string>(settings, "group");
    const auto time = stated<std::string>(settings, "time");
    add("x", split + ".x");
    for (const std::string& name : stated<std::vector<std::string>>(settings, split + ".fields.*")
                                       .value_or(std::vector<std::string>())) {
      if (name == "x" || name == "y") {
        throw sdk::ParameterError(split + ".fields." + name,
                                  c10::str("write '", name, "' beside 'fields', and not in it"));
      }
      if (name != group && name != time) {
        add(name, split + ".fields." + name);
      }
    }
    add("y", split + ".y");
    if (fields.empty()) {
      return fields;
    }
    for (const auto& [field, key] : {std::pair{kGroupField, "group"}, {kTimeField, "time"}}) {
      if (!settings.has(key)) {
        continue;
      }
      const auto name = settings.get<std::string>(key);
      const std::string listed = split + (name == "x" || name == "y" ? "." : ".fields.") + name;
      if (settings.has(listed)) {
        add(field, listed);
      } else if (split != "test" && settings.has(split + ".path")) {
        add(field, key);  // an array of that name in the file
      } else if (split != "test") {
        throw sdk::ParameterError(key, c10::str("'", split, "' has no field '", name,
                                                "': give it fields: {", name, ": FILE}"));
      }
    }
    return fields;
  }

  static void add_field(const sdk::Settings& settings, Field field, std::vector<Field>& fields) {
    const Source& source = field.source;
    if (!fields.empty() && source.shape().front() != fields.front().source.shape().front()) {
      const Field& first = fields.front();
      throw sdk::ParameterError(
          field.key,
          c10::str(source.place(), " has shape ", formats::shape_text(source.shape()), ", but '",
                   first.name, "' has ", formats::shape_text(first.source.shape()),
                   ": each needs a row for each sample", first.source.note_on_axes()));
    }
    if (source.holds_text() && is_input(field)) {
      throw sdk::ParameterError(field.key,
                                source.place() + " holds text, but inputs must be numbers");
    }
    if (source.holds_text() && field.name != "y") {
      field.numbers = blaming(field.key, [&] { return read_text_keys(settings, field); });
    }
    fields.push_back(std::move(field));
  }

  static at::Tensor read_text_keys(const sdk::Settings& settings, const Field& field) {
    const std::vector<std::string> texts = field.source.read_text(encoding_of(settings));
    const bool are_groups = field.name == kGroupField;
    const bool ignore_case = stated<bool>(settings, "ignore_case").value_or(false);
    at::Tensor numbers = at::empty(field.source.shape(), are_groups ? at::kLong : at::kDouble);
    for (size_t row = 0; row < texts.size(); ++row) {
      if (are_groups && !texts[row].empty()) {
        numbers.data_ptr<int64_t>()[row] = formats::number_of_group(texts[row], ignore_case);
      } else if (const std::optional<double> time = formats::parse_time(texts[row])) {
        numbers.data_ptr<double>()[row] = *time;
      } else {
        throw formats::FormatError(c10::str(
            field.source.place(), ": row ", row, " (counting from 0) holds ",
            formats::quoted_text(texts[row]), ": ",
            are_groups ? std::string_view("every sample needs a group") : formats::kRemedyForTime));
      }
    }
    return numbers;
  }

  void number_text_labels(const sdk::Settings& settings) {
    std::optional<size_t> training;
    std::vector<Field*> labelled;
    std::vector<std::vector<std::string>> texts;
    const Source* numbers = nullptr;
    for (auto& [name, fields] : splits_) {
      const auto field = std::ranges::find(fields, "y", &Field::name);
      const Source* y = field != fields.end() ? &field->source : nullptr;
      if (y != nullptr && y->holds_text()) {
        training = name == "train" ? labelled.size() : training;
        labelled.push_back(&*field);
        texts.push_back(blaming(name + ".y", [&] { return y->read_text(encoding_of(settings)); }));
      } else if (y != nullptr) {
        numbers = y;
      }
    }
    if (numbers != nullptr && !labelled.empty()) {
      throw std::runtime_error(labelled.front()->source.place() + " holds text, but " +
                               numbers->place() + " holds numbers: save all labels the same way");
    }
    formats::NumberedLabels labels = formats::number_labels(texts);
    refuse_missing_labels(settings, labels, "remove its samples");
    settle_labels(settings, labels, training);
    class_names_ = labels.names;
    for (size_t i = 0; i < labelled.size(); ++i) {
      int64_t* numbered = labels.splits[i].data();
      labelled[i]->numbers =
          at::from_blob(numbered, labelled[i]->source.shape(), at::kLong).clone();
    }
  }

  std::map<std::string, std::vector<Field>> splits_;
  std::vector<std::string> class_names_;
};

}  // namespace packrun::datasets
