#include <fstream>
#include <nlohmann/json.hpp>

#include "runner/views/profile/analysis.h"
#include "tests/unit/schedulers/h100.h"
#include "tests/unit/views/words.h"

namespace packrun::test {
namespace {

using namespace views;
using doctest::Approx;
using doctest::Contains;

Profile traced_on_h100(const std::string& name) {
  static const auto measured = nlohmann::json::parse(
      std::ifstream(PACKRUN_SOURCE_DIR "/tests/unit/schedulers/h100-colocation.json"));
  const auto& workload = measured.at("workloads").at(name);
  Profile profile{.step_seconds = workload["steps_per_graph"].get<double>() /
                                  workload["steps_per_second_by_copies"]["1"].get<double>(),
                  .memory_bytes = 100 << 20};
  for (const auto& kernel : workload["kernels"]) {
    profile.kernels.push_back({kernel["us"].get<double>() * 1e-6, kernel["blocks"],
                               kernel["threads"], kernel["regs"], kernel["smem"],
                               "void kernel" + kernel["regs"].dump() + "<float>(int)"});
  }
  return profile;
}

ProfileReport report_on(const Profile& profile) {
  return {
      h100(), std::nullopt, {{.label = "fit", .jobs = 3, .measured = {25, {}, Probe{profile}}}}};
}

Measurement timed(int64_t batch_size, double cpu_seconds, double gpu_seconds) {
  return {batch_size, Probe{Profile{.step_seconds = cpu_seconds}},
          Probe{Profile{.step_seconds = gpu_seconds}}};
}

}  // namespace

TEST_CASE("a kernel's short name keeps what it does") {
  CHECK(short_kernel_name("sm90_xmma_gemm_f32f32_tf32f32") == "sm90_xmma_gemm_f32f32_tf32f32");
  CHECK(short_kernel_name("void packrun::kernels::(anonymous namespace)::gather<unsigned char>("
                          "packrun::kernels::Gather, long const*)") == "gather");
  CHECK(short_kernel_name("std::enable_if<true, void>::type internal::gemvx::kernel<int>(P)") ==
        "kernel");
  CHECK(short_kernel_name("void cutlass::Kernel2<cutlass_80_simt_sgemm>(cutlass_80_simt_sgemm::"
                          "Params)") == "Kernel2 (cutlass_80_simt_sgemm)");
  CHECK(short_kernel_name("void at::native::vectorized_elementwise_kernel<4, at::native::"
                          "CUDAFunctor_add<float>, std::array<char*, 3ul> >(int)") ==
        "vectorized_elementwise_kernel (CUDAFunctor_add)");
  CHECK(short_kernel_name(
            "void at::native::elementwise_kernel<128, 2, at::native::gpu_kernel_impl_nocast<at::"
            "native::tanh_kernel_cuda(at::TensorIteratorBase&)::{lambda()#2}::operator()() const::"
            "{lambda(float)#1}>(at::TensorIteratorBase&)::{lambda(int)#1}>(int)") ==
        "elementwise_kernel (tanh)");
  CHECK(short_kernel_name(std::string(500, 'k')).size() == 60);
  CHECK(short_kernel_name("") == "unnamed");
  CHECK(short_kernel_name(">>)(<") == "unnamed");
}

TEST_CASE("a step's parts, occupancy and kernel groups follow from its kernels") {
  const Profile profile{.step_seconds = 8,
                        .kernels = {{1, 66, 512, 16, 0, "void a<1>()"},
                                    {1, 10000, 128, 128, 0, "b"},
                                    {3, 33, 1024, 16, 0, "void a<2>()"}},
                        .data_seconds = 2};
  const StepSplit split = split_step(profile, true);
  CHECK(std::vector{split.data, split.host, split.gpu} == std::vector{2.0, 3.0, 5.0});
  const Occupancy occupancy = occupancy_of(profile, h100()).value();
  CHECK(occupancy.busy == Approx(0.5));
  CHECK(occupancy.multiprocessors == Approx((0.5 + 1 + 3 * 0.25) / 10));
  // The registers of `b` leave room for a quarter of the threads.
  CHECK(occupancy.threads == Approx((0.125 + 0.25 + 3 * 0.125) / 10));
  const std::vector<KernelGroup> groups = group_kernels(profile, h100());
  REQUIRE(groups.size() == 2);
  CHECK(groups[0].name == "a");
  CHECK(groups[0].launches == 2);
  CHECK(groups[0].share == Approx(0.8));
  CHECK(groups[0].longest.blocks == 33);
}

TEST_CASE("a small model keeps an H100 busy but nearly empty, and is advised to pack") {
  const Profile profile = traced_on_h100("mlp_b25");
  const Occupancy occupancy = occupancy_of(profile, h100()).value();
  CHECK(occupancy.busy > 0.9);
  CHECK(occupancy.threads < 0.05);
  const doctest::String text = words(profile_text(report_on(profile)));
  CHECK(text == Contains("Grid Block Registers Shared Occupancy Kernel"));
  CHECK(text == Contains("Copies at once 2 4 8 16 32"));
  CHECK(text == Contains("Advice fit - One job leaves room on the GPU"));
  CHECK(text == Contains("only 3 of this kind"));
}

TEST_CASE("a model that fills an H100 is not advised to pack") {
  CHECK(words(profile_text(report_on(traced_on_h100("wide_b4096")))) ==
        Contains("One job keeps the GPU full"));
}

TEST_CASE("what stands in a job's way is named") {
  ProfileReport report = report_on(traced_on_h100("mlp_b25"));
  Probe& probe = *report.kinds[0].measured.gpu;
  const char* expected = "";
  SUBCASE("memory") {
    probe.profile->memory_bytes = int64_t{50} << 30;
    expected = "two of these jobs do not fit";
  }
  SUBCASE("data") {
    probe.profile->data_seconds = probe.profile->step_seconds;
    expected = "Waiting for data takes 50% of a step";
  }
  SUBCASE("a step that cannot be captured") {
    probe.profile->fits_lane = false;
    probe.obstacle = "it calls \x1b item()";
    expected = "in a process of its own (it calls \\x1b item())";
  }
  SUBCASE("no trace") {
    probe.profile->kernels.clear();
    probe.profile->timed_pair_gain = 1.9;
    expected = "The gain is from a timed trial, in which two copies gained 1.90x";
  }
  SUBCASE("a failure") {
    probe = {.failure = "out of memory"};
    expected = "It failed on the GPU: out of memory";
  }
  CHECK(words(profile_text(report)) == Contains(expected));
}

TEST_CASE("the crossover is where the two devices' steps take the same time") {
  ProfileReport report = report_on(traced_on_h100("mlp_b25"));
  std::vector<Measurement>& sizes = report.kinds[0].batch_sizes;
  sizes = {timed(5, 1, 4), timed(20, 3, 4), timed(50, 0, 0), timed(100, 8, 5)};
  sizes[2].cpu = sizes[2].gpu = Probe{.failure = "too large"};
  CHECK(find_crossover(sizes).value().batch_size == Approx(40));
  CHECK(words(profile_text(report)) == Contains("A batch of 50 failed: too large"));
  CHECK(words(profile_text(report)) == Contains("Below a batch of about 40"));

  sizes = {timed(5, 1, 4), timed(20, 3, 4)};
  CHECK(words(profile_text(report)) == Contains("Even with a batch of 20"));
  sizes = {timed(5, 5, 4), timed(20, 9, 4)};
  CHECK(words(profile_text(report)) == Contains("faster than the CPU even with a batch of 5."));
  sizes[0].gpu = sizes[1].gpu = std::nullopt;
  CHECK_FALSE(find_crossover(sizes));
}

}  // namespace packrun::test
