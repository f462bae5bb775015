packrun_library(manifest
  SOURCES
    axis.cpp json_schema.cpp json_values.cpp lineage.cpp links.cpp resolver_survey.cpp sampling.cpp
    best.cpp candidates.cpp job_list_contests.cpp resolver_refit.cpp
    frozen.cpp sbatch_options.cpp slurm_block.cpp
    assignment.cpp diagnostic.cpp glob.cpp job_id.cpp job_keys.cpp job_list.cpp job_rules.cpp
    duration.cpp
    manifest.cpp outline.cpp paths.cpp plugin_catalog.cpp resolver.cpp schema.cpp source_text.cpp
    sweep.cpp unknown_keys.cpp values.cpp wording.cpp yaml.cpp yaml_errors.cpp
  PUBLIC packrun_support
  PRIVATE packrun_formats packrun_schedulers fmt::fmt nlohmann_json::nlohmann_json
          yaml-cpp::yaml-cpp)
