packrun_builtin_plugin(tokens tokens.cpp)
target_link_libraries(tokens PRIVATE packrun_formats)
