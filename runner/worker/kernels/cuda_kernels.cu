#include <cuda_runtime.h>

#include <algorithm>

#include "runner/worker/kernels/check_cuda.cuh"
#include "runner/worker/kernels/kernels.h"

namespace packrun::kernels {
namespace {

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xffffffff;

constexpr int kGatherThreads = 256;
constexpr int kGatherRowsPerBlock = 32;
constexpr int kGatherElementsPerBlock = 2048;

constexpr int kUpdateThreads = 256;
constexpr int kUpdateElementsPerBlock = 2048;
constexpr int kMostStackedUpdateBlocks = 128;

// A batch this small gets one block, which can add to the sums without a second kernel.
constexpr int64_t kOneBlockRows = 256;
constexpr int64_t kOneBlockLogits = 32768;
constexpr int kLossWarpsPerBlock = 8;
// Rows so short take a thread each. On a full GPU, a block of 32 warps waits long for room.
constexpr int kMostClassesOfThread = 16;
// Every block weighs this many labels for itself, sooner than another kernel would start.
constexpr int64_t kWeighedLabelsPerBlock = 2048;

constexpr int64_t blocks_for(int64_t work, int64_t per_block) {
  return (work + per_block - 1) / per_block;
}

__global__ void gather_kernel(const __grid_constant__ Gather gather, int rows_per_block) {
  const int first = blockIdx.x * rows_per_block;
  const int count = min(rows_per_block, gather.batches * gather.rows - first);
  __shared__ RowSource sources[kGatherRowsPerBlock];
  if (threadIdx.x < count) {
    const int row = first + threadIdx.x;
    sources[threadIdx.x] = source_of(gather, row / gather.rows, row % gather.rows);
  }
  __syncthreads();
  const int width = kGatherThreads / rows_per_block;
  if (const int index = threadIdx.x / width; index < count) {
    const int row = first + index;
    gather_row(gather, sources[index], row / gather.rows, row % gather.rows,
               blockIdx.y * width + threadIdx.x % width, gridDim.y * width);
  }
}

/// As gather_kernel(). Its warps share out the slow parts: the draw, and the two sources.
__global__ void mix_kernel(const __grid_constant__ Gather gather, int rows_per_block) {
  static_assert(kGatherRowsPerBlock == kWarp);
  const int first = blockIdx.x * rows_per_block;
  const int count = min(rows_per_block, gather.batches * gather.rows - first);
  __shared__ MixedSource sources[kGatherRowsPerBlock];
  __shared__ float own_shares[kGatherRowsPerBlock];
  if (const int index = threadIdx.x % kWarp; index < count) {
    const int batch = (first + index) / gather.rows;
    const int row = (first + index) % gather.rows;
    const int warp = threadIdx.x / kWarp;
    if (warp == 0) {
      sources[index].own = source_of(gather, batch, row);
    } else if (warp == 1) {
      sources[index].partner = source_of(gather, batch, gather.rows - 1 - row);
    } else if (warp == 2) {
      own_shares[index] = own_share_of(gather, batch);
      if (row == 0 && blockIdx.y == 0) {
        gather.own_shares[batch] = own_shares[index];
      }
    }
  }
  __syncthreads();
  const int width = kGatherThreads / rows_per_block;
  if (const int index = threadIdx.x / width; index < count) {
    const int row = first + index;
    mix_row(gather, sources[index], own_shares[index], row / gather.rows, row % gather.rows,
            blockIdx.y * width + threadIdx.x % width, gridDim.y * width);
  }
}

__global__ void deposit_kernel(const Deposit deposit) {
  deposit.copy(int64_t{blockIdx.x} * blockDim.x + threadIdx.x, int64_t{gridDim.x} * blockDim.x);
}

/// For each tensor, one more than its last block.
struct BlockEnds {
  int ends[Update::kMostTensors];
};

struct UpdateLaunch {
  Update update;
  BlockEnds blocks;
};

static_assert(sizeof(UpdateLaunch) + sizeof(void*) <= 4096);

__device__ __forceinline__ void prefetch(const float* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

__device__ __forceinline__ void update_block(const UpdateLaunch& launch) {
  const auto& [update, blocks] = launch;
  const int block = blockIdx.x;
  int index = 0;
  while (block >= blocks.ends[index]) {
    ++index;
  }
  const TensorUpdate& tensor = update.tensors[index];
  const int64_t first =
      int64_t{block - (index == 0 ? 0 : blocks.ends[index - 1])} * kUpdateElementsPerBlock;
  const int64_t end = min(first + kUpdateElementsPerBlock, tensor.elements);
  // The scalars' powers take microseconds, in which the block's numbers can arrive.
  if (const int64_t own = first + threadIdx.x * (kUpdateElementsPerBlock / kUpdateThreads);
      own < end && tensor.gradients != nullptr && !update.rule.accumulation.is_used()) {
    prefetch(tensor.weights + own);
    prefetch(tensor.gradients + own);
    for (int run = 0; run < update.rule.state_count(); ++run) {
      prefetch(tensor.state + run * tensor.elements + own);
    }
  }
  __shared__ BatchScalars scalars;
  if (threadIdx.x == 0) {
    scalars = batch_scalars(update, tensor);
  }
  __syncthreads();
  update_range(update, scalars, tensor, {first + threadIdx.x, end, kUpdateThreads});
}

__global__ void update_kernel(const __grid_constant__ UpdateLaunch launch) {
  update_block(launch);
}

/// In a stack, `all` has each job's arguments. See device/stacked_graph_cuda.h.
__global__ void stackable_update(const __grid_constant__ UpdateLaunch own,
                                 const UpdateLaunch* all) {
  update_block(all != nullptr ? all[blockIdx.z] : own);
}

template <typename Number>
__device__ Number warp_sum(Number value) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kWholeWarp, value, distance);
  }
  return value;
}

/// Of `term` over the classes, in the order of a whole warp however many threads share them.
template <int Threads, int Distance = Threads, typename Term>
__device__ float sum_classes(int lane, int classes, const Term& term) {
  float total = 0;
  if constexpr (Distance < kWarp) {
    total = sum_classes<1, 2 * Distance>(lane, classes, term) +
            sum_classes<1, 2 * Distance>(lane + Distance, classes, term);
  } else {
#pragma unroll 1
    for (int i = lane; i < classes; i += kWarp) {
      total += term(i);
    }
  }
  return Threads > 1 ? warp_sum(total) : total;
}

/// One warp does one row, or one thread does. Each gets its loss, and how right its prediction is.
template <int Threads>
__device__ double2 cross_entropy_row(const CrossEntropy& loss, int64_t row, float divisor) {
  const int lane = threadIdx.x % Threads;
  const float* logits = loss.logits + row * loss.classes;
  const RowTarget target = loss.target_of(row);
  float largest = -INFINITY;
  int predicted = 0;
  for (int i = lane; i < loss.classes; i += Threads) {
    if (logits[i] > largest) {
      largest = logits[i];
      predicted = i;
    }
  }
  for (int distance = Threads / 2; distance > 0; distance /= 2) {
    const float other = __shfl_xor_sync(kWholeWarp, largest, distance);
    const int other_class = __shfl_xor_sync(kWholeWarp, predicted, distance);
    if (other > largest || (other == largest && other_class < predicted)) {
      largest = other;
      predicted = other_class;
    }
  }
  const float total =
      sum_classes<Threads>(lane, loss.classes, [&](int i) { return expf(logits[i] - largest); });
  for (int i = lane; loss.gradient != nullptr && i < loss.classes; i += Threads) {
    loss.gradient[row * loss.classes + i] =
        target.gradient(i, expf(logits[i] - largest) / total) / divisor;
  }
  const float log_total = logf(total);
  float spread = 0;
  if (target.is_smoothed()) {
    spread = sum_classes<Threads>(lane, loss.classes, [&](int i) {
      return target.spread_at(i) * (log_total - (logits[i] - largest));
    });
  }
  return {target.loss_at_labels(logits, largest, log_total) + spread, target.credit(predicted)};
}

/// One warp adds up `count` pairs in a fixed order, so that the sums never depend on timing.
__device__ double2 sum_pairs(const double2* pairs, int count) {
  double2 total{0, 0};
  for (int i = threadIdx.x % kWarp; i < count; i += kWarp) {
    total.x += pairs[i].x;
    total.y += pairs[i].y;
  }
  return {warp_sum(total.x), warp_sum(total.y)};
}

__device__ void add_to_sums(const CrossEntropy& loss, double2 total) {
  loss.sums[0] += total.x * loss.row_weight;
  loss.sums[1] += total.y * loss.row_weight;
}

/// The weight and the number of this block's share of the labels. Every thread gets them.
__device__ double2 weigh_labels(const CrossEntropy& loss, int block, int blocks) {
  double2 total{0, 0};
  for (int64_t row = int64_t{block} * blockDim.x + threadIdx.x; row < loss.rows;
       row += int64_t{blocks} * blockDim.x) {
    const int64_t label = loss.labels[row];
    total.x += loss.rule.weight_of(label);
    total.y += label == loss.rule.ignored ? 0 : 1;
  }
  total = {warp_sum(total.x), warp_sum(total.y)};
  __shared__ double2 by_warp[kWarp];
  if (threadIdx.x % kWarp == 0) {
    by_warp[threadIdx.x / kWarp] = total;
  }
  __syncthreads();
  return sum_pairs(by_warp, blockDim.x / kWarp);
}

__device__ double2* weights_by_block(const CrossEntropy& loss) {
  return reinterpret_cast<double2*>(loss.scratch) + CrossEntropy::kMostBlocks;
}

__global__ void weigh_labels_kernel(const __grid_constant__ CrossEntropy loss) {
  const double2 total = weigh_labels(loss, blockIdx.x, gridDim.x);
  if (threadIdx.x == 0) {
    weights_by_block(loss)[blockIdx.x] = total;
  }
}

/// `weighing_blocks` are those of a weigh_labels_kernel() that came before it, if one did.
template <int RowThreads>
__device__ __forceinline__ void cross_entropy_block(const CrossEntropy& loss, int weighing_blocks) {
  auto divisor = static_cast<float>(loss.rows);
  if (loss.label_sums != nullptr) {
    const double2 labels = weighing_blocks > 0 ? sum_pairs(weights_by_block(loss), weighing_blocks)
                                               : weigh_labels(loss, 0, 1);
    divisor = labels.x > 0 ? static_cast<float>(labels.x) : 1;
    if (blockIdx.x == 0 && threadIdx.x == 0) {
      loss.label_sums[0] += labels.x;
      loss.label_sums[1] += labels.y;
    }
  }
  const int warps = blockDim.x / kWarp;
  const int warp = threadIdx.x / kWarp;
  double2 total{0, 0};
  for (int64_t row = (blockIdx.x * blockDim.x + threadIdx.x) / RowThreads; row < loss.rows;
       row += gridDim.x * blockDim.x / RowThreads) {
    const double2 result = cross_entropy_row<RowThreads>(loss, row, divisor);
    total.x += result.x;
    total.y += result.y;
  }
  if (RowThreads == 1) {
    total = {warp_sum(total.x), warp_sum(total.y)};
  }
  __shared__ double2 by_warp[kWarp];
  if (threadIdx.x % kWarp == 0) {
    by_warp[warp] = total;
  }
  __syncthreads();
  if (warp != 0) {
    return;
  }
  total = sum_pairs(by_warp, warps);
  if (threadIdx.x == 0 && gridDim.x == 1) {
    add_to_sums(loss, total);
  } else if (threadIdx.x == 0) {
    reinterpret_cast<double2*>(loss.scratch)[blockIdx.x] = total;
  }
}

template <int RowThreads>
__global__ void __launch_bounds__(kWarp* kWarp)
    cross_entropy_kernel(const __grid_constant__ CrossEntropy loss, int weighing_blocks) {
  cross_entropy_block<RowThreads>(loss, weighing_blocks);
}

template <int RowThreads>
__global__ void __launch_bounds__(kWarp* kWarp)
    stackable_cross_entropy(const __grid_constant__ CrossEntropy own, const CrossEntropy* all) {
  cross_entropy_block<RowThreads>(all != nullptr ? all[blockIdx.z] : own, 0);
}

template <int RowThreads>
void launch(const CrossEntropy& loss, int weighing_blocks, dim3 grid, dim3 block, cudaStream_t on) {
  if (loss.may_stack && weighing_blocks == 0) {
    stackable_cross_entropy<RowThreads><<<grid, block, 0, on>>>(loss, nullptr);
  } else {
    cross_entropy_kernel<RowThreads><<<grid, block, 0, on>>>(loss, weighing_blocks);
  }
}

__global__ void sum_blocks_kernel(const CrossEntropy loss, int blocks) {
  const double2 total = sum_pairs(reinterpret_cast<const double2*>(loss.scratch), blocks);
  if (threadIdx.x == 0) {
    add_to_sums(loss, total);
  }
}

}  // namespace

void CudaKernels::run(const Gather& gather) const {
  int widest = 1;
  for (int index = 0; index < gather.field_count; ++index) {
    widest = std::max(widest, gather.fields[index].elements);
  }
  constexpr int64_t kMostGridRows = 65535;
  int rows_per_block = kGatherRowsPerBlock;
  while (rows_per_block > 1 && int64_t{rows_per_block} * widest > kGatherElementsPerBlock) {
    rows_per_block /= 2;
  }
  const dim3 grid(blocks_for(int64_t{gather.batches} * gather.rows, rows_per_block),
                  std::min(blocks_for(widest, kGatherElementsPerBlock), kMostGridRows));
  const auto stream = static_cast<cudaStream_t>(stream_);
  if (gather.mixup_alpha > 0) {
    mix_kernel<<<grid, kGatherThreads, 0, stream>>>(gather, rows_per_block);
  } else {
    gather_kernel<<<grid, kGatherThreads, 0, stream>>>(gather, rows_per_block);
  }
  check_launch();
}

void CudaKernels::run(const Deposit& deposit) const {
  deposit_kernel<<<blocks_for(deposit.count, kGatherElementsPerBlock), kGatherThreads, 0,
                   static_cast<cudaStream_t>(stream_)>>>(deposit);
  check_launch();
}

void CudaKernels::run(const Update& update) const {
  BlockEnds blocks{};
  int total = 0;
  for (int index = 0; index < update.tensor_count; ++index) {
    total += blocks_for(update.tensors[index].elements, kUpdateElementsPerBlock);
    blocks.ends[index] = total;
  }
  const auto stream = static_cast<cudaStream_t>(stream_);
  if (total > 0 && update.may_stack && total <= kMostStackedUpdateBlocks) {
    stackable_update<<<total, kUpdateThreads, 0, stream>>>({update, blocks}, nullptr);
  } else if (total > 0) {
    update_kernel<<<total, kUpdateThreads, 0, stream>>>({update, blocks});
  }
  check_launch();
}

void CudaKernels::run(const CrossEntropy& loss) const {
  const auto stream = static_cast<cudaStream_t>(stream_);
  if (loss.rows > kWarp && loss.rows <= kOneBlockRows && loss.classes <= kMostClassesOfThread) {
    launch<1>(loss, 0, 1, blocks_for(loss.rows, kWarp) * kWarp, stream);
    check_launch();
    return;
  }
  const bool is_small = loss.rows <= kOneBlockRows && loss.rows * loss.classes <= kOneBlockLogits;
  const int warps = is_small ? std::min<int64_t>(loss.rows, kWarp) : kLossWarpsPerBlock;
  const int blocks =
      is_small ? 1 : std::min<int64_t>(blocks_for(loss.rows, warps), CrossEntropy::kMostBlocks);
  int weighing_blocks = 0;
  if (loss.label_sums != nullptr && loss.rows > kWeighedLabelsPerBlock) {
    constexpr int kMostWeighingBlocks = 128;  // every warp adds up their results
    weighing_blocks =
        std::min<int64_t>(blocks_for(loss.rows, kWeighedLabelsPerBlock), kMostWeighingBlocks);
    weigh_labels_kernel<<<weighing_blocks, kWarp * kWarp / 2, 0, stream>>>(loss);
  }
  launch<kWarp>(loss, weighing_blocks, blocks, warps * kWarp, stream);
  if (blocks > 1) {
    sum_blocks_kernel<<<1, kWarp, 0, stream>>>(loss, blocks);
  }
  check_launch();
}

}  // namespace packrun::kernels
