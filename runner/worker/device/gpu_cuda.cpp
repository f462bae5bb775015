#include <ATen/Context.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/Type.h>
#include <cupti.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <mutex>
#include <utility>

#include "runner/protocol/messages.h"
#include "runner/support/environment.h"
#include "runner/worker/device/device.h"
#include "runner/worker/device/lane_cuda.h"
#include "runner/worker/kernels/architectures.h"
#include "runner/worker/kernels/layers/layer.h"

namespace packrun::worker {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

cudaDeviceProp properties_of(int index) {
  cudaDeviceProp properties{};
  C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, index));
  return properties;
}

/// In bytes a second; 0 if the driver does not tell.
double peak_bandwidth(int index, const cudaDeviceProp& gpu) {
  int kilohertz = 0;
  if (cudaDeviceGetAttribute(&kilohertz, cudaDevAttrMemoryClockRate, index) != cudaSuccess) {
    cudaGetLastError();
  }
  return 2 * 1e3 * kilohertz * gpu.memoryBusWidth / 8;  // two transfers in each cycle
}

std::string hexadecimal(const cudaUUID_t& uuid) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const char byte : uuid.bytes) {
    text += kDigits[static_cast<unsigned char>(byte) / 16];
    text += kDigits[static_cast<unsigned char>(byte) % 16];
  }
  return text;
}

constexpr size_t kBufferBytes = size_t{1} << 20;
// A template kernel's full name can run to thousands of characters.
constexpr size_t kLongestName = 200;

// CUPTI's callbacks take no context, and may come from a thread of its own.
std::mutex records_mutex;
std::vector<KernelRecord> records;

std::string readable(const char* name) {
  return name != nullptr ? c10::demangle(name).substr(0, kLongestName) : "";
}

void CUPTIAPI lend_buffer(uint8_t** buffer, size_t* size, size_t* most_records) {
  *buffer = static_cast<uint8_t*>(std::malloc(kBufferBytes));
  *size = *buffer != nullptr ? kBufferBytes : 0;
  *most_records = 0;
}

void CUPTIAPI read_buffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer,
                          size_t /*size*/, size_t filled) {
  const std::scoped_lock lock(records_mutex);
  CUpti_Activity* record = nullptr;
  while (cuptiActivityGetNextRecord(buffer, filled, &record) == CUPTI_SUCCESS) {
    if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      continue;
    }
    // Later versions of the record only add fields after these.
    const auto& kernel = *reinterpret_cast<const CUpti_ActivityKernel9*>(record);
    records.push_back({.seconds = static_cast<double>(kernel.end - kernel.start) * 1e-9,
                       .blocks = int64_t{kernel.gridX} * kernel.gridY * kernel.gridZ,
                       .threads = kernel.blockX * kernel.blockY * kernel.blockZ,
                       .registers_per_thread = kernel.registersPerThread,
                       .shared_bytes = kernel.staticSharedMemory + kernel.dynamicSharedMemory,
                       .name = readable(kernel.name)});
  }
  std::free(buffer);
}

void start_tracing() {
  CUptiResult result = cuptiActivityRegisterCallbacks(lend_buffer, read_buffer);
  if (result == CUPTI_SUCCESS) {
    result = cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  }
  if (result != CUPTI_SUCCESS) {
    const char* reason = "";
    cuptiGetResultString(result, &reason);
    std::cerr << "kernels cannot be traced: " << reason << '\n';
  }
}

void stop_tracing() {
  cudaDeviceSynchronize();
  cuptiActivityDisable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  // Merely disabled, CUPTI would leave every graph launch two or three times slower.
  cuptiFinalize();
}

class CudaGpu final : public Device {
 public:
  explicit CudaGpu(c10::DeviceIndex index)
      : index_(index), lane_streams_(index), branch_streams_(index), helper_streams_(index) {
    const cudaDeviceProp properties = properties_of(index);
    gpu_type_ = properties.name;
    memory_bytes_ = static_cast<int64_t>(properties.totalGlobalMem);
    c10::cuda::set_device(index);
    at::globalContext().lazyInitDevice(c10::kCUDA);
    helper_streams_.borrow();  // fails now if the GPU is faulty, or reserved for another process
  }

  c10::Device id() const override { return {c10::kCUDA, index_}; }
  std::string gpu_type() const override { return gpu_type_; }
  int64_t memory_bytes() const override { return memory_bytes_; }
  std::unique_ptr<Lane> make_lane() override {
    return make_cuda_lane(lane_streams_, branch_streams_);
  }

  std::optional<fused_mlp::Layout> fused_layout(const fused_mlp::ChainShape& shape) const override {
    const c10::cuda::CUDAGuard guard(index_);
    return fused_mlp::choose_layout(shape, fused_mlp::gpu_limits());
  }

  bool has_layer_kernels() const override {
    const c10::cuda::CUDAGuard guard(index_);
    return layers::gpu_has_kernels();
  }

  void run_aside(const std::function<void()>& work) override {
    c10::cuda::set_device(index_);
    const auto stream = helper_streams_.borrow();
    const c10::cuda::CUDAStreamGuard guard(*stream);
    work();
    stream->synchronize();
  }

  int64_t peak_bytes_of(const std::function<void()>& work) override {
    const auto allocated = [&] { return allocator::getDeviceStats(index_).allocated_bytes[0]; };
    allocator::resetPeakStats(index_);
    const int64_t before = allocated().current;
    work();
    // What stays allocated is a new stream's cuBLAS workspace, which a step hardly touches.
    return allocated().peak - std::max(before, allocated().current);
  }

  /// CUPTI's activity records need no privileges, but are not to be had under another profiler.
  std::vector<KernelRecord> trace(const std::function<void()>& work) override {
    if (text_variable("PACKRUN_NO_TRACE") == "1") {
      return {};
    }
    records.clear();
    {
      start_tracing();
      const auto tracing = c10::make_scope_exit(&stop_tracing);
      work();
    }
    return std::exchange(records, {});
  }

  void release_cached_memory() override { allocator::emptyCache(); }

  std::string lasting_fault() override {
    cudaGetLastError();
    const cudaError_t status = cudaDeviceSynchronize();
    return status == cudaSuccess ? "" : cudaGetErrorString(status);
  }

 private:
  c10::DeviceIndex index_;
  std::string gpu_type_;
  int64_t memory_bytes_ = 0;
  StreamPool lane_streams_;
  StreamPool branch_streams_;
  StreamPool helper_streams_;
};

}  // namespace

std::unique_ptr<Device> open_gpu(int index) {
  return std::make_unique<CudaGpu>(static_cast<c10::DeviceIndex>(index));
}

void wake_gpus(bool may_claim) {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess && count == 1 && may_claim) {
    cudaSetDevice(0);
  }
}

void find_gpus(HostDescription& host) {
  int version = CUDART_VERSION;
  cudaRuntimeGetVersion(&version);
  host.cuda_version = c10::str(version / 1000, ".", version % 1000 / 10);
  int driver = 0;
  cudaDriverGetVersion(&driver);
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess) {
    host.why_no_gpu = driver == 0 ? "there is no NVIDIA driver" : cudaGetErrorString(error);
    return;
  }
  for (int index = 0; index < count; ++index) {
    const cudaDeviceProp gpu = properties_of(index);
    const std::string lack = kernels::why_no_kernels(
        PACKRUN_CUDA_ARCHITECTURES, gpu.major * 10 + gpu.minor, driver, CUDART_VERSION);
    if (!lack.empty()) {
      host.why_no_gpu = c10::str("the ", gpu.name, " cannot be used: ", lack);
      continue;
    }
    int mode = cudaComputeModeDefault;
    cudaDeviceGetAttribute(&mode, cudaDevAttrComputeMode, index);
    host.gpus.push_back({index,
                         hexadecimal(gpu.uuid),
                         {.gpu_type = gpu.name,
                          .memory_bytes = static_cast<int64_t>(gpu.totalGlobalMem),
                          .multiprocessors = gpu.multiProcessorCount,
                          .max_threads = gpu.maxThreadsPerMultiProcessor,
                          .max_blocks = gpu.maxBlocksPerMultiProcessor,
                          .registers = gpu.regsPerMultiprocessor,
                          .shared_bytes = static_cast<int>(gpu.sharedMemPerMultiprocessor),
                          .bytes_per_second = peak_bandwidth(index, gpu),
                          .cache_bytes = gpu.l2CacheSize},
                         mode == cudaComputeModeExclusiveProcess});
  }
}

}  // namespace packrun::worker
