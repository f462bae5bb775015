packrun_library(reports
  SOURCES
    advice.cpp
    analysis.cpp
    explanation.cpp
    explanation_text.cpp
    job_labels.cpp
    kernel_names.cpp
    layout.cpp
    packing_saving.cpp
    profile_text.cpp
    run_status.cpp
    run_summary.cpp
    status_note.cpp
    time_left.cpp
  PUBLIC packrun_profiles packrun_record packrun_schedulers
  PRIVATE fmt::fmt nlohmann_json::nlohmann_json)
