packrun_library(record
  SOURCES
    backlog.cpp
    events.cpp
    fact_file.cpp
    file_versions.cpp
    identifier.cpp
    inputs.cpp
    journal.cpp
    journal_mark.cpp
    json_cursor.cpp
    live_progress.cpp
    record.cpp
    run_lock.cpp
    run_reader.cpp
    run_store.cpp
    sampled_inputs.cpp
    saved_files.cpp
    tables.cpp
  PUBLIC packrun_results packrun_support
  PRIVATE packrun_formats packrun_protocol Threads::Threads ZLIB::ZLIB fmt::fmt nlohmann_json::nlohmann_json)
get_property(built_in GLOBAL PROPERTY PACKRUN_BUILT_IN_PLUGINS)
list(JOIN built_in " " built_in)
set_source_files_properties(inputs.cpp PROPERTIES
  COMPILE_DEFINITIONS "PACKRUN_BUILT_IN_PLUGINS=\"${built_in}\"")
