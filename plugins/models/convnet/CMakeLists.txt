packrun_builtin_plugin(convnet convnet.cpp)
