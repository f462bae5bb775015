add_executable(packrun
  batch_command.cpp
  closing.cpp
  command.cpp
  commands.cpp
  completion_command.cpp
  doctor_command.cpp
  earlier_run.cpp
  explain_command.cpp
  help.cpp
  installed_plugins.cpp
  logs_command.cpp
  main.cpp
  measure_command.cpp
  merge_command.cpp
  messages.cpp
  new_plugin_command.cpp
  parser.cpp
  plan_command.cpp
  plugins_command.cpp
  profile_command.cpp
  progress.cpp
  report_command.cpp
  report_json.cpp
  results_command.cpp
  run_command.cpp
  run_options.cpp
  schema_command.cpp
  sources.cpp
  status_command.cpp
  status_source.cpp
  status_text.cpp
  submit_command.cpp
  validate_command.cpp)
target_link_libraries(packrun PRIVATE
  packrun_accuracy packrun_coordinator packrun_record packrun_reports packrun_results
  packrun_doctor packrun_html packrun_simulator packrun_slurm
  CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
target_compile_definitions(packrun PRIVATE PACKRUN_VERSION="${PROJECT_VERSION}")
set_target_properties(packrun PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PACKRUN_PROGRAM_DIR})
