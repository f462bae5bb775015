# What the plugins for PyTorch's files share. Only no_cudnn.h and own_loss.h need LibTorch.
packrun_library(pytorch SOURCES modes.cpp names.cpp PUBLIC packrun_abi)
