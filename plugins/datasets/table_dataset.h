// A table for each split: one column may be the target, and the others are the inputs.
#pragma once

#include <packrun/dataset.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "formats/csv/table.h"

namespace packrun::datasets {

class TableDataset : public sdk::Dataset {
 public:
  int64_t sample_count(const std::string& split) const override;
  sdk::Tensors read(const std::string& name, const at::Tensor& indices) const override;
  int64_t class_count() const override { return std::ssize(class_names_); }
  std::vector<std::string> class_names() const override { return class_names_; }
  std::vector<sdk::Column> columns() const override { return columns_; }

 protected:
  /// Throws formats::FormatError.
  using Read =
      std::function<formats::csv::Table(const std::string& path, const formats::csv::Options&)>;

  /// All but those that say how text is written. `path_help` says what a split's path names.
  static sdk::Parameters table_parameters(const std::string& path_help);

  /// `plugin` is its name, for messages.
  TableDataset(const sdk::Settings& settings, std::string_view plugin, const Read& read_table);

 private:
  struct Split {
    sdk::Tensors fields;  ///< `y` is in the narrowest type that holds it
    std::vector<int64_t> skipped;
  };

  std::map<std::string, at::Tensor> take_targets(const sdk::Settings& settings,
                                                 const std::vector<std::string>& splits,
                                                 std::vector<formats::csv::Table>& tables);

  std::map<std::string, Split> splits_;
  at::ScalarType input_type_ = at::kFloat;
  std::vector<sdk::Column> columns_;
  std::vector<std::string> class_names_;
};

}  // namespace packrun::datasets
