#include <fmt/format.h>

#include "runner/support/text/printable.h"
#include "runner/support/text/table.h"
#include "runner/support/text/units.h"
#include "runner/views/profile/analysis.h"
#include "runner/views/profile/profile_report.h"

namespace packrun::views {
namespace {

constexpr size_t kMostKernelRows = 8;
constexpr double kKernelShareShown = 0.95;

std::string cpu_name(const KindReport& kind) {
  return "CPU, " + counted(kind.threads, "thread");
}

std::string heading(const ProfileReport& report) {
  if (!report.why_no_gpu) {
    return paragraph("", fmt::format("Measured on {}, which has {} multiprocessors.",
                                     report.gpu->gpu_type, report.gpu->multiprocessors));
  }
  return paragraph(
      "", fmt::format("Measured on the CPU, since there is no GPU here ({}).{}", *report.why_no_gpu,
                      report.gpu ? " The GPU's figures are from the cache, measured earlier on " +
                                       report.gpu->gpu_type + "."
                                 : ""));
}

std::string failures(const Measurement& measured, const std::string& prefix) {
  const auto line = [&](const std::optional<Probe>& probe, const char* place) {
    return probe && !probe->profile
               ? paragraph("  ", fmt::format("{} failed{}: {}", prefix, place, probe->failure))
               : "";
  };
  if (measured.cpu && measured.gpu && measured.cpu->failure == measured.gpu->failure) {
    return line(measured.cpu, "");
  }
  return line(measured.gpu, " on the GPU") + line(measured.cpu, " on the CPU");
}

std::string step_table(const KindReport& kind) {
  std::vector<Row> rows{{"Device", "Step", "Waiting for data", "Host", "GPU", "Samples/s"}};
  for (const bool on_gpu : {true, false}) {
    if (const Profile* profile = profile_in(on_gpu ? kind.measured.gpu : kind.measured.cpu)) {
      const StepSplit split = split_step(*profile, on_gpu);
      const auto part = [&](double seconds) {
        return fmt::format("{} ({})", time_text(seconds), percent_text(seconds / split.total()));
      };
      rows.push_back({on_gpu ? "GPU" : cpu_name(kind), time_text(split.total()), part(split.data),
                      part(split.host), on_gpu ? part(split.gpu) : "-",
                      rate_text(samples_per_second(*profile, kind.measured.batch_size))});
    }
  }
  return rows.size() > 1 ? table_text("<>>>>>", rows) : "";
}

std::string kernel_table(const Profile& profile, const GpuSpec& gpu) {
  std::vector<Row> rows{
      {"Time", "Calls", "Grid", "Block", "Registers", "Shared", "Occupancy", "Kernel"}};
  KernelGroup rest;
  double shown = 0;
  for (const KernelGroup& group : group_kernels(profile, gpu)) {
    if (rows.size() > kMostKernelRows || shown >= kKernelShareShown) {
      rest.launches += group.launches;
      rest.share += group.share;
      continue;
    }
    shown += group.share;
    const KernelRecord& longest = group.longest;
    rows.push_back({percent_text(group.share), std::to_string(group.launches),
                    std::to_string(longest.blocks), std::to_string(longest.threads),
                    std::to_string(longest.registers_per_thread), bytes_text(longest.shared_bytes),
                    percent_text(group.occupancy), group.name});
  }
  if (rest.launches > 0) {
    rows.push_back(
        {percent_text(rest.share), std::to_string(rest.launches), "", "", "", "", "", "the rest"});
  }
  return table_text(">>>>>>><", rows);
}

std::string gain_table(const KindReport& kind, const Profile& profile, const GpuSpec& gpu) {
  std::vector<Row> rows{{"Copies at once"}, {"Predicted gain"}};
  for (const CopiesGain& each : gains_by_copies(profile, gpu, kind.dataset_bytes)) {
    rows[0].push_back(std::to_string(each.copies));
    rows[1].push_back(each.fits_memory ? gain_text(each.gain) : "no room");
  }
  const size_t counts = rows[0].size() - 1;
  return counts > 0 ? '\n' + table_text('<' + std::string(counts, '>'), rows) : "";
}

std::string gpu_section(const KindReport& kind, const Profile& profile, const GpuSpec& gpu) {
  const std::string memory = "A job needs " +
                             bytes_text(static_cast<double>(profile.memory_bytes)) +
                             " of GPU memory, beside its data.";
  std::string text;
  if (const std::optional<Occupancy> occupancy = occupancy_of(profile, gpu)) {
    text = paragraph("  ", fmt::format("GPU busy: {}. Multiprocessors with work: {}. True "
                                       "occupancy: {} of the threads that the GPU can hold. {}",
                                       percent_text(occupancy->busy),
                                       percent_text(occupancy->multiprocessors),
                                       percent_text(occupancy->threads), memory)) +
           '\n' + kernel_table(profile, gpu);
  } else {
    text = paragraph(
        "  ",
        "Kernels could not be traced, so occupancy is unknown and the split is an estimate. " +
            (profile.timed_pair_gain > 0
                 ? fmt::format("The gain is from a timed trial, in which two copies gained {}. ",
                               gain_text(profile.timed_pair_gain))
                 : "") +
            memory);
  }
  return '\n' + text + gain_table(kind, profile, gpu);
}

std::string batch_size_table(const KindReport& kind) {
  std::vector<Row> rows{{"Batch size", "Samples/s: " + cpu_name(kind), "GPU", "GPU/CPU"}};
  std::string notes;
  for (const Measurement& size : kind.batch_sizes) {
    const auto rate = [&](const std::optional<Probe>& probe) -> std::string {
      if (const Profile* profile = profile_in(probe)) {
        return rate_text(samples_per_second(*profile, size.batch_size));
      }
      return probe ? "failed" : "-";
    };
    const Profile* cpu = profile_in(size.cpu);
    const Profile* gpu = profile_in(size.gpu);
    rows.push_back({std::to_string(size.batch_size), rate(size.cpu), rate(size.gpu),
                    cpu != nullptr && gpu != nullptr
                        ? gain_text(samples_per_second(*gpu, 1) / samples_per_second(*cpu, 1))
                        : "-"});
    notes += failures(size, fmt::format("A batch of {}", size.batch_size));
  }
  if (const auto crossover = find_crossover(kind.batch_sizes); crossover && crossover->batch_size) {
    notes +=
        fmt::format("  Crossover: a batch of about {:.0f}, between {} and {}.\n",
                    *crossover->batch_size, crossover->cpu_leads_at, crossover->gpu_leads_from);
  }
  return '\n' + table_text(">>>>", rows) + notes;
}

}  // namespace

std::string profile_text(const ProfileReport& report) {
  std::string text = heading(report);
  std::string advice;
  for (const KindReport& kind : report.kinds) {
    text += fmt::format("\n{}: {}, {} in batches of {}\n\n", printable(kind.label),
                        counted(kind.jobs, "job"), kind.trains ? "training" : "scoring",
                        kind.measured.batch_size);
    text += step_table(kind) + failures(kind.measured, "It");
    if (const Profile* profile = profile_in(kind.measured.gpu)) {
      text += gpu_section(kind, *profile, *report.gpu);
    }
    text += kind.batch_sizes.empty() ? "" : batch_size_table(kind);
    advice += "\n  " + printable(kind.label) + '\n';
    for (const std::string& sentence : advice_on(kind, report)) {
      advice += paragraph("  - ", sentence);
    }
  }
  return text + "\nAdvice\n" + advice;
}

}  // namespace packrun::views
