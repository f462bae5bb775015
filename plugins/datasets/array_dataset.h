// What the datasets whose splits are {x: ARRAY, y: ARRAY} have in common.
#pragma once

#include <packrun/dataset.h>

#include <functional>
#include <optional>

#include "formats/arrays/array_tensor.h"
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
    return found == splits_.end() ? 0 : found->second.x.shape().front();
  }

  sdk::Tensors read(const std::string& name, const at::Tensor& indices) const override {
    const Split& split = splits_.at(name);
    const std::vector<int64_t> rows = samples_of(indices);
    sdk::Tensors fields{{"x", formats::to_tensor(split.x.read_rows(rows))}};
    if (split.y) {
      fields.add("y", split.classes.defined() ? split.classes.index_select(0, indices)
                                              : formats::to_tensor(split.y->read_rows(rows)));
    }
    return fields;
  }

  int64_t class_count() const override { return std::ssize(class_names_); }
  std::vector<std::string> class_names() const override { return class_names_; }

 protected:
  /// Opens the array "x" or "y" of a split. A FormatError is shown at that parameter's line.
  using Open = std::function<Source(const std::string& split, const std::string& field)>;

  /// `form` shows how a split is written, for messages.
  ArrayDataset(const sdk::Settings& settings, std::string_view form, const Open& open) {
    for (const std::string name : kSplits) {
      if (settings.has(name + ".x")) {
        splits_.emplace(name, open_split(settings, name, open));
      } else if (settings.has(name + ".y") || settings.has(name + ".path")) {
        throw sdk::ParameterError(name, c10::str("'", name, "' needs 'x', as in ", form));
      }
    }
    if (splits_.empty()) {
      throw std::runtime_error(c10::str("the dataset needs a split, such as train: ", form));
    }
    number_text_labels(settings);
  }

 private:
  struct Split {
    Source x;
    std::optional<Source> y;
    at::Tensor classes;  ///< stands for `y` if that holds text
  };

  static Split open_split(const sdk::Settings& settings, const std::string& name,
                          const Open& open) {
    Split split{blaming(name + ".x", [&] { return open(name, "x"); })};
    if (split.x.holds_text()) {
      throw sdk::ParameterError(name + ".x",
                                split.x.place() + " holds text, but inputs must be numbers");
    }
    if (settings.has(name + ".y")) {
      const Source& y = split.y.emplace(blaming(name + ".y", [&] { return open(name, "y"); }));
      if (y.shape().front() != split.x.shape().front()) {
        throw sdk::ParameterError(
            name + ".y", c10::str(y.place(), " has shape ", formats::shape_text(y.shape()),
                                  ", but 'x' has ", formats::shape_text(split.x.shape()),
                                  ": each needs a row for each sample", split.x.note_on_axes()));
      }
    }
    return split;
  }

  void number_text_labels(const sdk::Settings& settings) {
    std::optional<size_t> training;
    std::vector<Split*> labelled;
    std::vector<std::vector<std::string>> texts;
    const Source* numbers = nullptr;
    for (auto& [name, split] : splits_) {
      const Source* y = split.y ? &*split.y : nullptr;
      if (y != nullptr && y->holds_text()) {
        training = name == "train" ? labelled.size() : training;
        labelled.push_back(&split);
        texts.push_back(blaming(name + ".y", [&] { return y->read_text(encoding_of(settings)); }));
      } else if (y != nullptr) {
        numbers = y;
      }
    }
    if (numbers != nullptr && !labelled.empty()) {
      throw std::runtime_error(labelled.front()->y->place() + " holds text, but " +
                               numbers->place() + " holds numbers: save all labels the same way");
    }
    formats::NumberedLabels labels = formats::number_labels(texts);
    refuse_missing_labels(settings, labels, "remove its samples");
    settle_labels(settings, labels, training);
    class_names_ = labels.names;
    for (size_t i = 0; i < labelled.size(); ++i) {
      int64_t* numbered = labels.splits[i].data();
      labelled[i]->classes = at::from_blob(numbered, labelled[i]->y->shape(), at::kLong).clone();
    }
  }

  std::map<std::string, Split> splits_;
  std::vector<std::string> class_names_;
};

}  // namespace packrun::datasets
