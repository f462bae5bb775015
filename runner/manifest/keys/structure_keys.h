// The keys that give a manifest its structure, and are no settings of a job.
#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

namespace packrun::manifest {

inline constexpr int kManifestVersion = 1;

struct Heading {
  const char* name;
  const char* help;
};

inline constexpr auto kTopHeadings = std::to_array<Heading>({
    {"version", "the version of this format"},
    {"name", "the name of the run; by default the file's stem"},
    {"output", "the run directory; by default runs/NAME"},
    {"plugin_path", "folders that are searched for plugins before packrun's own"},
    {"policy", "how jobs share a GPU: pack, exclusive or fixed:N"},
    {"mps", "whether commands that share a GPU run under a private MPS server"},
    {"max_failures", "how many jobs may fail before the run stops"},
    {"slurm", "sbatch's options by their long names, for packrun submit"},
    {"setup", "shell lines that run on each node before any job"},
    {"datasets", "datasets by name"},
    {"defaults", "job keys for every entry"},
    {"jobs", "the entries, each of which makes one job or many"},
});

inline constexpr auto kEntryHeadings = std::to_array<Heading>({
    {"name", "the name of the entry's jobs"},
    {"sweep", "makes a job for each combination of its parts"},
    {"from", "makes the jobs once for each job of these entries, or only for the best"},
    {"after", "the jobs start when every job of these entries has ended"},
});

inline constexpr auto kFromHeadings = std::to_array<Heading>({
    {"job", "the entry, or entries, whose jobs compete or are resumed"},
    {"resume", "goes on with the parent's settings, optimizer state and position"},
    {"best", "the metric that ranks them; max: or min: before it says which is better"},
    {"mean_over", "ranks means over these keys, and trains afresh with the best settings"},
    {"across", "dataset keys that differ, and leave the scored samples and targets the same"},
});

inline constexpr auto kSweepHeadings = std::to_array<Heading>({
    {"grid", "every combination of the axes"},
    {"zip", "the first value of each axis, then the second, and so on"},
    {"random", "samples from a distribution for each key"},
    {"search", "as random, but each sample is drawn from the results of earlier ones"},
    {"exclude", "drops each job that has all the values of one item"},
});

inline constexpr auto kSearchHeadings = std::to_array<Heading>({
    {"samples", "how many points to draw"},
    {"metric", "what to improve; max: or min: before it says which is better"},
    {"sampler", "which of Optuna's samplers draws them"},
    {"parallel", "how many samples may be under way at once"},
    {"seed", "seeds the sampler; with a distribution, it is the jobs' own seed"},
    {"mean_over", "axes that a sample's score is the mean over, beside seeds and folds"},
    {"across", "dataset keys that differ, and leave the scored samples and targets the same"},
});

inline std::vector<std::string> names_of(std::span<const Heading> headings) {
  std::vector<std::string> names;
  for (const Heading& heading : headings) {
    names.emplace_back(heading.name);
  }
  return names;
}

}  // namespace packrun::manifest
