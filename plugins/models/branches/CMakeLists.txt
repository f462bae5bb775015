packrun_builtin_plugin(branches branches.cpp)
