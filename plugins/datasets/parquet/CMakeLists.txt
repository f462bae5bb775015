packrun_builtin_plugin(parquet parquet.cpp ../table_dataset.cpp)
target_link_libraries(parquet PRIVATE packrun_csv)
