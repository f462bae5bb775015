#include <fmt/format.h>

#include <algorithm>

#include "runner/support/text/units.h"
#include "runner/views/profile/analysis.h"
#include "runner/views/profile/profile_report.h"
#include "schedulers/packing/scheduler.h"

namespace packrun::views {
namespace {

using Advice = std::vector<std::string>;

constexpr double kLargeShare = 0.25;     // of a step, from which a part is worth a remark
constexpr double kNearlyAll = 0.95;      // of the best gain
constexpr double kWorthwhileGain = 1.2;  // of another batch size

void advise_on_data(const StepSplit& split, Advice& advice) {
  if (split.data > kLargeShare * split.total()) {
    advice.push_back(fmt::format(
        "Waiting for data takes {} of a step, because the data set streams. Storing it as bytes, "
        "uncompressed or on a local disk would help.",
        percent_text(split.data / split.total())));
  }
}

void advise_on_packing(const KindReport& kind, const Profile& profile, const GpuSpec& gpu,
                       Advice& advice) {
  std::vector<CopiesGain> gains = gains_by_copies(profile, gpu, kind.dataset_bytes);
  if (gains.empty()) {
    advice.emplace_back(
        "Its kernels could not be traced, so the gain from sharing a GPU is unknown. If another "
        "profiler is attached, try without it.");
    return;
  }
  const auto by_gain = [](const CopiesGain& each) { return each.gain; };
  if (const double best = std::ranges::max(gains, {}, by_gain).gain; best < Scheduler::kLeastGain) {
    advice.push_back(fmt::format(
        "One job keeps the GPU full: sharing it is predicted to gain at most {}, so these jobs run "
        "in turn. More GPUs would help{}.",
        gain_text(best), kind.is_reduced_precision ? "" : ", and `precision: bf16` may"));
    return;
  }
  std::erase_if(gains, [](const CopiesGain& each) { return !each.fits_memory; });
  if (gains.empty()) {
    advice.emplace_back(
        "Sharing the GPU would pay, but two of these jobs do not fit in its memory. A smaller "
        "batch needs less.");
    return;
  }
  const double best = std::ranges::max(gains, {}, by_gain).gain;
  const CopiesGain& enough = *std::ranges::find_if(
      gains, [&](const CopiesGain& each) { return each.gain >= kNearlyAll * best; });
  std::string text = fmt::format(
      "One job leaves room on the GPU: {} at once are predicted to do {} the work. `packrun run` "
      "packs them by itself.",
      enough.copies, gain_text(enough.gain));
  if (kind.jobs < static_cast<size_t>(enough.copies)) {
    text += fmt::format(
        " The manifest has only {} of this kind, so more seeds or settings would "
        "cost less than these do.",
        kind.jobs);
  }
  advice.push_back(text);
}

void advise_on_gpu(const KindReport& kind, const Probe& probe, const GpuSpec& gpu, Advice& advice) {
  const Profile& profile = *probe.profile;
  const StepSplit split = split_step(profile, /*on_gpu=*/true);
  advise_on_data(split, advice);
  if (!profile.fits_lane) {
    advice.push_back(fmt::format(
        "It runs eagerly, in a process of its own{}, and the GPU waits for the host in {} of a "
        "step. A step that can be captured in a graph needs one launch, and packs far better.",
        probe.obstacle.empty() ? "" : " (" + probe.obstacle + ")",
        percent_text(split.host / split.total())));
  }
  advise_on_packing(kind, profile, gpu, advice);
}

void advise_on_crossover(const KindReport& kind, Advice& advice) {
  const std::optional<Crossover> crossover = find_crossover(kind.batch_sizes);
  if (!crossover) {
    return;
  }
  if (crossover->batch_size) {
    advice.push_back(fmt::format(
        "Below a batch of about {:.0f}, one job is faster on the CPU (`device: cpu`); above it, on "
        "the GPU.",
        *crossover->batch_size));
  } else if (crossover->cpu_leads_at > 0) {
    advice.push_back(fmt::format(
        "Even with a batch of {}, one job is faster on the CPU (`device: cpu`) than on the GPU.",
        crossover->cpu_leads_at));
  } else {
    advice.push_back(fmt::format("The GPU is faster than the CPU even with a batch of {}.",
                                 crossover->gpu_leads_from));
  }
}

void advise_on_batch_size(const KindReport& kind, bool on_gpu, Advice& advice) {
  const auto rate_of = [&](const Measurement& measured) {
    const Profile* profile = profile_in(on_gpu ? measured.gpu : measured.cpu);
    return profile != nullptr ? samples_per_second(*profile, measured.batch_size) : 0;
  };
  const auto best = std::ranges::max_element(kind.batch_sizes, {}, rate_of);
  if (best != kind.batch_sizes.end() && best->batch_size != kind.measured.batch_size &&
      rate_of(*best) > kWorthwhileGain * rate_of(kind.measured)) {
    advice.push_back(fmt::format(
        "On the {}, a batch of {} handles {} the samples a second of its batch of {}{}.",
        on_gpu ? "GPU" : "CPU", best->batch_size,
        gain_text(rate_of(*best) / rate_of(kind.measured)), kind.measured.batch_size,
        kind.trains ? ", but another batch size also changes what it learns" : ""));
  }
}

}  // namespace

std::vector<std::string> advice_on(const KindReport& kind, const ProfileReport& report) {
  Advice advice;
  const Measurement& measured = kind.measured;
  const bool on_gpu = profile_in(measured.gpu) != nullptr;
  if (on_gpu) {
    advise_on_gpu(kind, *measured.gpu, *report.gpu, advice);
  } else if (const Profile* profile = profile_in(measured.cpu)) {
    advise_on_data(split_step(*profile, /*on_gpu=*/false), advice);
    advice.push_back(fmt::format(
        "On the CPU each job takes {}, so more cores run more jobs at once.{}",
        kind.threads == 1 ? "one core" : fmt::format("{} cores", kind.threads),
        report.why_no_gpu ? " To see what a GPU would gain, profile it where there is one." : ""));
  } else {
    return {"It could not be measured, and would probably fail in a run for the same reason."};
  }
  advise_on_crossover(kind, advice);
  advise_on_batch_size(kind, on_gpu, advice);
  return advice;
}

}  // namespace packrun::views
