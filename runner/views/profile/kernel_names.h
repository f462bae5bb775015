#pragma once

#include <string>
#include <string_view>

namespace packrun::views {

/// A demangled name without its namespaces, parameters and template arguments. LibTorch runs many
/// operations through a few templates, so for those it adds the operation:
/// "vectorized_elementwise_kernel (tanh)".
std::string short_kernel_name(std::string_view name);

}  // namespace packrun::views
