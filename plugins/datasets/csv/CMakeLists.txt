packrun_builtin_plugin(csv csv.cpp ../table_dataset.cpp)
target_link_libraries(csv PRIVATE packrun_csv)
