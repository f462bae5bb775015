# What the plugins for PyTorch's files share. Only own_loss.h needs LibTorch.
packrun_library(pytorch SOURCES modes.cpp names.cpp PUBLIC packrun_abi)
