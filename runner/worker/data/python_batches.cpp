#include "runner/worker/data/python_batches.h"

#include "runner/worker/data/samples.h"
#include "runner/worker/plan/setting_error.h"
#include "runner/worker/plugin_host/python_plugin.h"

namespace packrun::worker {

PythonBatches::PythonBatches(const Dataset& dataset, Split split)
    : dataset_(&dataset),
      split_(split),
      reader_(std::make_unique<PythonObject>(
          "reader", nlohmann::json{{"dataset", dataset.description().python->object.number()},
                                   {"split", name_of(dataset.source_of(split))}})) {}

PythonBatches::~PythonBatches() = default;

HostBatch PythonBatches::read(const at::Tensor& samples, uint64_t seed, int64_t pass) const {
  const DataDescription& data = dataset_->description();
  const sdk::Tensors read = reader_
                                ->ask("read", {{"seed", seed}, {"epoch", pass}},
                                      {{"positions", dataset_->locate(split_, samples)}})
                                .tensors;
  const sdk::Tensors given = dataset_->samples().arrange(read);
  HostBatch batch{dataset_->allocate(split_, samples.numel(), at::kCPU)};
  auto stored = batch.fields.begin();
  for (const FieldDescription& field : data.fields(split_)) {
    if (data.has_whole_batches && field.name == kWholeBatch) {
      batch.whole = read[field.name];  // the very tensor, since Python keeps the batch in it
      (stored++)->zero_();
    } else {
      *stored++ = dataset_->prepare(field, given[field.name]);
    }
  }
  if (data.classes > 0 && data.has_target[split_]) {
    // The kernel of the loss trusts its labels.
    const at::Tensor& labels = batch.fields.back();
    const at::Tensor is_counted = labels.ne(data.ignored_label.value_or(0));
    if (labels.lt(0)
            .logical_or(labels.ge(data.classes))
            .logical_and(is_counted)
            .any()
            .item<bool>()) {
      throw SettingError(key_of(split_),
                         c10::str("a label of epoch ", pass + 1, " is none of the ", data.classes,
                                  " classes that the first reading showed"),
                         "state `dataset.classes`");
    }
  }
  return batch;
}

}  // namespace packrun::worker
