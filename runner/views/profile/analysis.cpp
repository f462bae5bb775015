#include "runner/views/profile/analysis.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <functional>
#include <map>

#include "schedulers/cost/cost_model.h"
#include "schedulers/cost/needs.h"

namespace packrun::views {
namespace {

constexpr int kMostCopies = 32;
constexpr size_t kMostCharacters = 60;

// Templates whose own name says little, and the words in their arguments that say no more.
constexpr std::array<std::string_view, 5> kWrappers{
    "elementwise_kernel", "reduce_kernel", "multi_tensor_apply_kernel", "Kernel", "Kernel2"};
constexpr std::array<std::string_view, 9> kPlumbing{
    "gpu_kernel", "AUnaryFunctor",  "BUnaryFunctor",      "BinaryFunctor", "UnaryFunctor",
    "ReduceOp",   "func_wrapper_t", "TensorListMetadata", "CUDAFunctorOn"};
constexpr std::array<std::string_view, 12> kTypeWords{"unsigned", "int",   "long",     "float",
                                                      "double",   "bool",  "char",     "true",
                                                      "false",    "const", "BFloat16", "Half"};

struct Word {
  std::string_view text;
  bool is_argument = false;  ///< of a template
};

bool is_word_character(char character) {
  return std::isalnum(static_cast<unsigned char>(character)) != 0 || character == '_';
}

/// The names in it that are outside parentheses and are not namespaces.
std::vector<Word> words_of(std::string_view name) {
  std::vector<Word> words;
  int angles = 0;
  int parentheses = 0;
  for (size_t at = 0; at < name.size();) {
    size_t end = at;
    while (end < name.size() && is_word_character(name[end])) {
      ++end;
    }
    if (end == at) {
      angles += (name[at] == '<' ? 1 : 0) - (name[at] == '>' ? 1 : 0);
      parentheses += (name[at] == '(' ? 1 : 0) - (name[at] == ')' ? 1 : 0);
      ++end;
    } else if (parentheses == 0 && !name.substr(end).starts_with("::") &&
               std::isdigit(static_cast<unsigned char>(name[at])) == 0) {
      words.push_back({name.substr(at, end - at), angles > 0});
    }
    at = end;
  }
  return words;
}

std::string_view operation_in(const std::vector<Word>& words) {
  for (const Word& word : words) {
    const auto starts_it = [&](std::string_view start) { return word.text.starts_with(start); };
    if (word.is_argument && std::ranges::none_of(kPlumbing, starts_it) &&
        std::ranges::count(kTypeWords, word.text) == 0) {
      std::string_view operation = word.text;
      for (const std::string_view ending : {"_cuda", "_impl", "_kernel"}) {
        operation.remove_suffix(operation.ends_with(ending) ? ending.size() : 0);
      }
      return operation;
    }
  }
  return "";
}

double kernel_seconds(const Profile& profile) {
  double seconds = 0;
  for (const KernelRecord& kernel : profile.kernels) {
    seconds += kernel.seconds;
  }
  return seconds;
}

double thread_occupancy(const KernelRecord& kernel, const GpuSpec& gpu) {
  const int64_t room = int64_t{gpu.multiprocessors} * resident_blocks(kernel, gpu);
  const auto threads = static_cast<double>(std::min(kernel.blocks, room) * kernel.threads);
  return std::min(1.0, threads / gpu.multiprocessors / gpu.max_threads);
}

}  // namespace

StepSplit split_step(const Profile& profile, bool on_gpu) {
  const double step = whole_step_seconds(profile) - profile.data_seconds;
  double gpu = 0;
  if (on_gpu) {
    // Tracing stretches kernels a little, so they can add up to more than the step.
    gpu = std::clamp(
        profile.kernels.empty() ? step - profile.host_seconds : kernel_seconds(profile), 0.0, step);
  }
  return {profile.data_seconds, step - gpu, gpu};
}

std::optional<Occupancy> occupancy_of(const Profile& profile, const GpuSpec& gpu) {
  const double all_seconds = kernel_seconds(profile);
  if (all_seconds <= 0) {
    return std::nullopt;
  }
  const StepSplit split = split_step(profile, /*on_gpu=*/true);
  Occupancy occupancy{.busy = split.gpu / split.total()};
  for (const KernelRecord& kernel : profile.kernels) {
    const double share = occupancy.busy * kernel.seconds / all_seconds;
    occupancy.multiprocessors +=
        share * std::min(1.0, static_cast<double>(kernel.blocks) / gpu.multiprocessors);
    occupancy.threads += share * thread_occupancy(kernel, gpu);
  }
  return occupancy;
}

std::vector<KernelGroup> group_kernels(const Profile& profile, const GpuSpec& gpu) {
  std::map<std::string, KernelGroup> by_name;
  for (const KernelRecord& kernel : profile.kernels) {
    if (kernel.seconds > 0) {
      KernelGroup& group = by_name[short_kernel_name(kernel.name)];
      ++group.launches;
      group.seconds += kernel.seconds;
      group.occupancy += kernel.seconds * thread_occupancy(kernel, gpu);
      if (kernel.seconds > group.longest.seconds) {
        group.longest = kernel;
      }
    }
  }
  const double all_seconds = kernel_seconds(profile);
  std::vector<KernelGroup> groups;
  for (auto& [name, group] : by_name) {
    group.name = name;
    group.share = group.seconds / all_seconds;
    group.occupancy /= group.seconds;
    groups.push_back(std::move(group));
  }
  std::ranges::sort(groups, std::greater(), &KernelGroup::seconds);
  return groups;
}

std::vector<CopiesGain> gains_by_copies(const Profile& profile, const GpuSpec& gpu,
                                        int64_t dataset_bytes) {
  const std::optional<JobCost> cost = job_cost(profile, gpu);
  const auto memory = static_cast<double>(gpu.memory_bytes);
  const auto data = static_cast<double>(dataset_bytes);
  const double resident = data <= kResidentShare * memory ? data : 0;
  std::vector<CopiesGain> gains;
  for (int copies = 2; cost && copies <= kMostCopies; copies *= 2) {
    const std::array members{Members{&*cost, copies}};
    // Jobs in one process share their data.
    const double needed = static_cast<double>(copies * profile.memory_bytes) +
                          resident * (profile.fits_lane ? 1 : copies);
    gains.push_back({copies, copies * predicted_speeds(members, gpu).front(),
                     needed <= kUsableMemoryShare * memory});
  }
  return gains;
}

double samples_per_second(const Profile& profile, int64_t batch_size) {
  return static_cast<double>(batch_size) / whole_step_seconds(profile);
}

std::optional<Crossover> find_crossover(const std::vector<Measurement>& batch_sizes) {
  std::optional<Crossover> crossover;
  double cpu_lead = 0;  // in seconds a step, at cpu_leads_at
  for (const Measurement& size : batch_sizes) {
    const Profile* cpu = profile_in(size.cpu);
    const Profile* gpu = profile_in(size.gpu);
    if (cpu == nullptr || gpu == nullptr) {
      continue;
    }
    const double lead = whole_step_seconds(*gpu) - whole_step_seconds(*cpu);
    if (lead > 0) {
      crossover = Crossover{.cpu_leads_at = size.batch_size};
      cpu_lead = lead;
    } else if (!crossover) {
      crossover = Crossover{.gpu_leads_from = size.batch_size};
    } else if (crossover->gpu_leads_from == 0) {
      const auto below = static_cast<double>(crossover->cpu_leads_at);
      crossover->gpu_leads_from = size.batch_size;
      crossover->batch_size =
          below + (static_cast<double>(size.batch_size) - below) * cpu_lead / (cpu_lead - lead);
    }
  }
  return crossover;
}

std::string short_kernel_name(std::string_view name) {
  const std::vector<Word> words = words_of(name);
  // The last, since a return type comes before it.
  const auto function = std::find_if(words.rbegin(), words.rend(),
                                     [](const Word& word) { return !word.is_argument; });
  if (function == words.rend()) {
    return "unnamed";
  }
  std::string text(function->text);
  const std::string_view operation = operation_in({function.base(), words.end()});
  if (!operation.empty() &&
      std::ranges::any_of(kWrappers, [&](std::string_view end) { return text.ends_with(end); })) {
    text.append(" (").append(operation).append(")");
  }
  return text.size() > kMostCharacters ? text.substr(0, kMostCharacters - 3) + "..." : text;
}

}  // namespace packrun::views
