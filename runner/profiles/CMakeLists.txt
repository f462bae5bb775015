packrun_library(profiles
  SOURCES profile_cache.cpp profile_file.cpp prober.cpp
  PUBLIC packrun_process packrun_record
  PRIVATE fmt::fmt nlohmann_json::nlohmann_json)
set_source_files_properties(profile_cache.cpp PROPERTIES
  COMPILE_DEFINITIONS PACKRUN_VERSION="${PROJECT_VERSION}")
