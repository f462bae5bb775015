// Writing a dataset plugin: derive from Dataset or TensorDataset, then use PACKRUN_DATASET once.
#pragma once

#include <packrun/boundary.h>

#include <map>

namespace packrun::sdk {

/// A derived class has a constructor `(const Settings&)`, and may have
/// `static Parameters declare()`. Splits are "train", "val" and "test". packrun does the
/// splitting, normalising, shuffling and batching, and calls these from several threads at once.
class Dataset {
 public:
  Dataset() = default;
  Dataset(const Dataset&) = delete;
  Dataset& operator=(const Dataset&) = delete;
  virtual ~Dataset() = default;

  /// 0 for a split that the dataset does not have.
  virtual int64_t sample_count(const std::string& split) const = 0;

  /// CPU tensors of any real type, with a row for each of the int64 `indices`. "x" is the input
  /// that is normalised and augmented, "y" is the target, and other fields pass to the model. An
  /// index must give the same sample every time.
  virtual Tensors read(const std::string& split, const at::Tensor& indices) const = 0;

  /// 0 leaves it to packrun to tell from "y" whether there are classes, and how many.
  virtual int64_t class_count() const { return 0; }
};

/// A dataset whose constructor puts every split in memory.
class TensorDataset : public Dataset {
 public:
  int64_t sample_count(const std::string& split) const override {
    const auto found = splits_.find(split);
    return found == splits_.end() ? 0 : found->second.first().size(0);
  }

  Tensors read(const std::string& split, const at::Tensor& indices) const override {
    Tensors rows;
    for (const auto& [name, tensor] : splits_.at(split)) {
      rows.add(name, tensor.index_select(0, indices));
    }
    return rows;
  }

 protected:
  /// Each field has a row for each sample.
  void add_split(const std::string& split, Tensors fields) {
    for (const auto& [name, tensor] : fields) {
      if (tensor.dim() == 0 || tensor.size(0) != fields.first().size(0)) {
        throw ParameterError(
            split, c10::str("in '", split, "', '", name, "' has shape ", tensor.sizes(), " but '",
                            fields.begin()->name, "' has ", fields.first().sizes(),
                            ": each needs one row for each sample"));
      }
    }
    splits_[split] = std::move(fields);
  }

 private:
  std::map<std::string, Tensors> splits_;
};

namespace detail {

inline const Dataset& dataset_of(void* handle) {
  return *static_cast<const Dataset*>(handle);
}

template <typename Class>
inline constexpr PackrunDatasetTable dataset_table{
    sizeof(PackrunDatasetTable),
    [](PackrunSettings settings, const PackrunReply* reply, void** dataset) {
      return guarded(
          reply, [&] { *dataset = static_cast<Dataset*>(new Class(Settings(settings, *reply))); });
    },
    [](void* dataset) { delete static_cast<Dataset*>(dataset); },
    [](void* dataset, const char* split, const PackrunReply* reply, int64_t* count) {
      return guarded(reply, [&] { *count = dataset_of(dataset).sample_count(split); });
    },
    [](void* dataset, const PackrunReply* reply, int64_t* count) {
      return guarded(reply, [&] { *count = dataset_of(dataset).class_count(); });
    },
    [](void* dataset, const char* split, const PackrunTensor* indices, const PackrunReply* reply) {
      return guarded(reply,
                     [&] { reply_with(reply, dataset_of(dataset).read(split, from_c(indices))); });
    },
};

}  // namespace detail
}  // namespace packrun::sdk

/// Makes `Class` this library's dataset. `help` is the line that `packrun plugins` shows.
#define PACKRUN_DATASET(Class, help)                                \
  PACKRUN_DETAIL_PLUGIN(Class, help, PACKRUN_KIND_DATASET, nullptr, \
                        &::packrun::sdk::detail::dataset_table<Class>)
