#include "runner/worker/state/checkpoint_file.h"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "formats/weights/safetensors.h"
#include "runner/support/files.h"

namespace packrun {

// These names are part of the format.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(HistoryPoint, epoch, step, metrics)

namespace worker {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Timeline::Position, stage, done)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ReplayCheck, batches, checksum, loss, processor)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(CheckpointHeader, job_id, device_model, plan,
                                                seconds, position, generator, missed_steps,
                                                has_accuracy, own_metrics, reported_steps, metrics,
                                                history, inputs, fraction, host_generator, witness,
                                                gpu_kernels)

namespace {

using formats::Array;
using formats::ElementType;
using formats::NamedArray;

/// The sum of a CRC-32 of each array's name and bytes, which does not depend on their order.
int64_t checksum_of(const std::vector<NamedArray>& arrays) {
  int64_t sum = 0;
  for (const auto& [name, array] : arrays) {
    uLong crc = crc32_z(0, reinterpret_cast<const Bytef*>(name.data()), name.size());
    const size_t bytes = formats::byte_count(array.shape, formats::element_size(array.type));
    if (bytes > 0) {
      crc = crc32_z(crc, reinterpret_cast<const Bytef*>(array.data), bytes);
    }
    sum += static_cast<int64_t>(crc);
  }
  return sum;
}

/// It points to `number`.
Array view_of(const int64_t& number) {
  return {ElementType::int64, {}, {}, reinterpret_cast<const std::byte*>(&number)};
}

Array take(std::vector<NamedArray>& arrays, const std::string& name, ElementType type,
           size_t axes) {
  const auto found = std::ranges::find(arrays, name, &NamedArray::name);
  if (found == arrays.end() || found->array.type != type || found->array.shape.size() != axes) {
    throw std::runtime_error("it has no `" + name + "`");
  }
  Array array = std::move(found->array);
  arrays.erase(found);
  return array;
}

int64_t take_number(std::vector<NamedArray>& arrays, const std::string& name) {
  return *reinterpret_cast<const int64_t*>(take(arrays, name, ElementType::int64, 0).data);
}

}  // namespace

void CheckpointHeader::set_plan(const JobPlan& job_plan, std::string_view step_method) {
  plan.clear();
  for (const std::optional<PhasePlan>& phase : job_plan.phases) {
    plan += phase ? fmt::format("{},{},{};", phase->order.samples, phase->order.batch_size,
                                phase->batches)
                  : ";";
  }
  plan += fmt::format("{}{}{}", job_plan.saves_predictions ? "predictions" : "",
                      step_method.empty() ? "" : ";", step_method);
}

std::string_view CheckpointHeader::batches() const {
  const bool has_method = std::ranges::count(plan, ';') > std::ssize(kPhases);
  return std::string_view(plan).substr(0, has_method ? plan.rfind(';') : plan.size());
}

std::string_view CheckpointHeader::method() const {
  return std::string_view(plan).substr(std::min(batches().size() + 1, plan.size()));
}

void write_checkpoint_file(const std::filesystem::path& path, CheckpointFile content) {
  const std::vector<uint8_t> header = nlohmann::json::to_cbor(content.header);
  content.arrays.push_back({"bookmark",
                            {ElementType::uint8,
                             {std::ssize(header)},
                             {1},
                             reinterpret_cast<const std::byte*>(header.data())}});
  const int64_t checksum = checksum_of(content.arrays);
  content.arrays.push_back({"checksum", view_of(checksum)});
  content.arrays.push_back({"version", view_of(kCheckpointVersion)});
  std::filesystem::create_directories(path.parent_path());
  replace_file(path, [&](const std::filesystem::path& temporary) {
    formats::write_safetensors(temporary, content.arrays);
  });
}

CheckpointFile read_checkpoint_file(const std::filesystem::path& path) {
  std::vector<NamedArray> arrays = formats::read_safetensors(path);
  if (const int64_t version = take_number(arrays, "version"); version != kCheckpointVersion) {
    throw std::runtime_error("it is of version " + std::to_string(version));
  }
  if (const int64_t checksum = take_number(arrays, "checksum"); checksum != checksum_of(arrays)) {
    throw std::runtime_error("its checksum is wrong");
  }
  const Array header = take(arrays, "bookmark", ElementType::uint8, 1);
  const auto* bytes = reinterpret_cast<const uint8_t*>(header.data);
  return {nlohmann::json::from_cbor(bytes, bytes + header.shape[0]).get<CheckpointHeader>(),
          std::move(arrays)};
}

}  // namespace worker
}  // namespace packrun
