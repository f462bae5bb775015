#pragma once

#include <packrun/basic_model.h>
#include <packrun/boundary.h>

#include <exception>
#include <functional>
#include <string>
#include <vector>

#include "runner/job/setting_issue.h"
#include "runner/worker/plan/data_description.h"
#include "runner/worker/plan/setting_error.h"

namespace packrun::worker {

using sdk::Tensors;

/// Collects a plugin's answer to one call.
class Reply {
 public:
  /// `section` is the key that the plugin's parameters lie under: "model" or "dataset".
  explicit Reply(const char* section) : section_(section) {}
  Reply(const Reply&) = delete;
  Reply& operator=(const Reply&) = delete;

  const PackrunReply* get() const { return &callbacks_; }

  /// Throws the plugin's error, if `status` says that there was one, and else returns its tensors.
  Tensors check(PackrunStatus status) {
    if (branch_error_) {
      std::rethrow_exception(branch_error_);
    }
    if (status != 0) {
      throw SettingError(error_.key, error_.message);
    }
    return std::move(tensors_);
  }

  std::function<void(const PackrunParameter&)> on_parameter;
  std::function<void(int64_t)> on_branch;  ///< if there is none, branches run in turn
  std::vector<sdk::DenseLayer> dense_layers;
  Legend legend;
  std::vector<SettingIssue> warnings;

 private:
  static Reply& of(void* context) { return *static_cast<Reply*>(context); }

  std::string key_of(const std::string& parameter) const {
    return parameter.empty() ? section_ : c10::str(section_, ".", parameter);
  }

  const char* section_;
  SettingIssue error_;
  std::exception_ptr branch_error_;
  Tensors tensors_;
  PackrunReply callbacks_{
      sizeof(PackrunReply),
      this,
      [](void* context, const char* parameter, const char* message) {
        of(context).error_ = {true, of(context).key_of(parameter), message};
      },
      [](void* context, const char* parameter, const char* message) {
        of(context).warnings.push_back({false, of(context).key_of(parameter), message});
      },
      [](void* context, const PackrunParameter* parameter) {
        of(context).on_parameter(*parameter);
      },
      [](void* context, const char* name, const PackrunTensor* tensor) {
        of(context).tensors_.add(name, sdk::detail::from_c(tensor));
      },
      [](void* context, const PackrunTensor* weight, const PackrunTensor* bias,
         const char* activation) {
        of(context).dense_layers.push_back(
            {sdk::detail::from_c(weight), sdk::detail::from_c(bias), activation});
      },
      [](void* context, int64_t index) {
        try {
          if (of(context).on_branch) {
            of(context).on_branch(index);
          }
        } catch (...) {
          of(context).branch_error_ = std::current_exception();
        }
      },
      [](void* context, const PackrunColumn* column) {
        const size_t count = column->is_categorical != 0 ? column->category_count : 0;
        of(context).legend.columns.push_back(
            {column->name, column->is_categorical != 0,
             std::vector<std::string>(column->categories, column->categories + count)});
      },
      [](void* context, const char* name) { of(context).legend.class_names.emplace_back(name); },
      [](void* context, const char* path) {
        of(context).warnings.push_back(SettingIssue::file_read(of(context).section_, path));
      },
      [](void* context, const char* fault) {
        of(context).warnings.push_back(SettingIssue::correction(of(context).section_, fault));
      },
      [](void* context, const PackrunDenseOptions* options) {
        using sdk::detail::from_c;
        sdk::DenseLayer& layer = of(context).dense_layers.back();
        layer.dropout = options->dropout;
        layer.norm = {options->norm,
                      from_c(options->norm_weight),
                      from_c(options->norm_bias),
                      options->eps,
                      options->momentum,
                      from_c(options->running_mean),
                      from_c(options->running_var),
                      from_c(options->num_batches_tracked)};
      },
  };
};

}  // namespace packrun::worker
