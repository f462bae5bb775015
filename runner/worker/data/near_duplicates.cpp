#include "runner/worker/data/near_duplicates.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "runner/worker/plan/setting_error.h"
#include "runner/worker/plugin_host/conventions.h"

namespace packrun::worker {
namespace {

// Of the first rows, which are all that is looked at.
constexpr int64_t kMostRowsCompared = 8192;
constexpr int64_t kMostNumbersCompared = int64_t{1} << 20;
constexpr int64_t kProbes = 48;
// In fewer columns, or in those with few values, rows are close by chance.
constexpr int64_t kLeastMeasures = 4;
constexpr size_t kLeastValues = 16;
// Even along one line, under a third of random points have such a gap among their neighbours.
constexpr double kClusterGap = 4;
constexpr int64_t kLeastProbesInClusters = kProbes * 2 / 3;
constexpr int64_t kLeastClusters = 10;
constexpr int64_t kLeastClustersInClass = 4;  // or the cluster is simply what the class is

/// The columns that hold measurements, standardised.
at::Tensor measures_of(const at::Tensor& table, const std::vector<Column>& columns) {
  const auto cells = table.accessor<double, 2>();
  std::vector<int64_t> chosen;
  for (int64_t column = 0; column < table.size(1); ++column) {
    std::set<double> values;
    for (int64_t row = 0; row < table.size(0) && values.size() < kLeastValues; ++row) {
      if (!std::isnan(cells[row][column])) {
        values.insert(cells[row][column]);
      }
    }
    if (values.size() == kLeastValues && (columns.empty() || !columns[column].is_categorical)) {
      chosen.push_back(column);
    }
  }
  if (std::ssize(chosen) < kLeastMeasures) {
    return {};
  }
  const at::Tensor measures = table.index_select(1, at::tensor(chosen, at::kLong));
  const at::Tensor centred = measures.sub(measures.nanmean(0)).nan_to_num();
  return centred.div(centred.square().mean(0).sqrt());
}

}  // namespace

void check_near_duplicates(const Samples& samples, bool has_classes) {
  const FieldSummary* input = samples.summary().find(kInputName);
  const FieldSummary* target = samples.summary().find(kTargetName);
  if (input == nullptr || input->shape.size() != 1 || !at::isFloatingType(input->type) ||
      target == nullptr || !target->present[Split::train] || !target->shape.empty() ||
      samples.files(Split::train) == 0) {
    return;
  }
  const int64_t rows = std::min(
      {samples.count(Split::train), kMostRowsCompared, kMostNumbersCompared / input->shape[0]});
  if (rows < kProbes) {
    return;
  }
  const sdk::Tensors first = samples.read(Split::train, at::arange(rows, at::kLong));
  const at::Tensor points =
      measures_of(first[kInputName].to(at::kDouble), samples.legend().columns);
  if (!points.defined()) {
    return;
  }
  const at::Tensor targets = first[kTargetName].to(at::kDouble).flatten();
  const double tolerance = has_classes ? 0 : targets.std().item<double>() / 2;
  const at::Tensor probes = at::arange(kProbes, at::kLong).mul(rows).floor_divide(kProbes);
  const at::Tensor lengths = points.square().sum(1);
  const at::Tensor squares = lengths.add(lengths.index_select(0, probes).unsqueeze(1))
                                 .sub(points.index_select(0, probes).mm(points.t()).mul(2));
  constexpr double kRounding = 1e-10;
  const auto [nearest, neighbours] =
      squares.clamp_min(kRounding).sqrt().topk(rows / kLeastClusters + 1, 1, /*largest=*/false);
  const auto distances = nearest.accessor<double, 2>();
  const auto others = neighbours.accessor<int64_t, 2>();
  const auto values = targets.accessor<double, 1>();
  std::vector<int64_t> sizes;
  std::string example;
  for (int64_t probe = 0; probe < kProbes; ++probe) {
    const double own = values[others[probe][0]];
    const int64_t largest =
        has_classes ? targets.eq(own).sum().item<int64_t>() / kLeastClustersInClass : rows;
    for (int64_t size = 2; size <= largest && size < nearest.size(1) &&
                           std::abs(values[others[probe][size - 1]] - own) <= tolerance;
         ++size) {
      if (distances[probe][size] > kClusterGap * distances[probe][size - 1]) {
        sizes.push_back(size);
        const auto [one, other] = std::minmax({others[probe][0], others[probe][1]});
        example = example.empty() ? c10::str(one, " and ", other) : example;
        break;
      }
    }
  }
  if (std::ssize(sizes) >= kLeastProbesInClusters) {
    std::ranges::sort(sizes);
    throw SettingError(
        kGroupKey,
        c10::str(
            "the samples of `train` come in sets of about ", sizes[sizes.size() / 2],
            " that are nearly the same, such as ", example,
            " (counting from 0), so the job would validate on near copies of what it trains on"),
        "name the column or field that says which belong together in `dataset.group`; if they are "
        "independent, state `allow_overlap: true` on the data set");
  }
}

}  // namespace packrun::worker
