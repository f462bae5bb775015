// What model.h and dataset.h share to cross the C boundary. Authors need nothing from here.
#pragma once

#include <c10/util/Exception.h>
#include <packrun/abi.h>
#include <packrun/settings.h>
#include <packrun/tensors.h>
#include <torch/version.h>

#include <exception>

namespace packrun::sdk::detail {

inline const at::Tensor& from_c(const PackrunTensor* tensor) {
  return *reinterpret_cast<const at::Tensor*>(tensor);
}

inline const PackrunTensor* to_c(const at::Tensor& tensor) {
  return reinterpret_cast<const PackrunTensor*>(&tensor);
}

inline Tensors from_c(PackrunTensors tensors) {
  Tensors result;
  for (size_t i = 0; i < tensors.count; ++i) {
    result.add(tensors.items[i].name, from_c(tensors.items[i].tensor));
  }
  return result;
}

inline void reply_with(const PackrunReply* reply, const Tensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    reply->tensor(reply->context, name.c_str(), to_c(tensor));
  }
}

/// Runs `body`, turning an exception into an error reply.
template <typename Body>
PackrunStatus guarded(const PackrunReply* reply, const Body& body) noexcept {
  try {
    body();
    return 0;
  } catch (const ParameterError& error) {
    reply->error(reply->context, error.parameter().c_str(), error.what());
  } catch (const c10::Error& error) {
    reply->error(reply->context, "", error.what_without_backtrace());
  } catch (const std::exception& error) {
    reply->error(reply->context, "", error.what());
  } catch (...) {
    reply->error(reply->context, "", "it threw something that is not a std::exception");
  }
  return 1;
}

template <typename Plugin>
PackrunStatus describe(const PackrunReply* reply) {
  return guarded(reply, [&] {
    if constexpr (requires { Plugin::declare(); }) {
      for (Parameter& parameter : Plugin::declare()) {
        const PackrunParameter view = parameter.view();
        reply->parameter(reply->context, &view);
      }
    }
  });
}

constexpr PackrunStamp stamp(uint32_t kind) {
  return {PACKRUN_ABI_MAJOR,     PACKRUN_ABI_MINOR,   kind,
          TORCH_VERSION_MAJOR,   TORCH_VERSION_MINOR, TORCH_VERSION_PATCH,
          _GLIBCXX_USE_CXX11_ABI};
}

}  // namespace packrun::sdk::detail

// The stamp is exported so that a linker's --gc-sections keeps it.
#define PACKRUN_DETAIL_PLUGIN(Class, help, kind, model_table, dataset_table)                \
  extern "C" __attribute__((used, visibility("default"), section(PACKRUN_STAMP_SECTION)))   \
  const PackrunStamp packrun_stamp = ::packrun::sdk::detail::stamp(kind);                   \
  extern "C" __attribute__((visibility("default"))) const PackrunPlugin* packrun_plugin() { \
    static const PackrunPlugin plugin{PACKRUN_ABI_MAJOR,                                    \
                                      PACKRUN_ABI_MINOR,                                    \
                                      sizeof(PackrunPlugin),                                \
                                      help,                                                 \
                                      &::packrun::sdk::detail::describe<Class>,             \
                                      model_table,                                          \
                                      dataset_table};                                       \
    return &plugin;                                                                         \
  }
