#include "runner/views/profile/kernel_names.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <vector>

namespace packrun::views {
namespace {

constexpr size_t kMostCharacters = 60;

// Templates whose own name says little, and the words in their arguments that say no more.
constexpr std::array<std::string_view, 5> kWrappers{
    "elementwise_kernel", "reduce_kernel", "multi_tensor_apply_kernel", "Kernel", "Kernel2"};
constexpr std::array<std::string_view, 9> kPlumbing{
    "gpu_kernel", "AUnaryFunctor",  "BUnaryFunctor",      "BinaryFunctor", "UnaryFunctor",
    "ReduceOp",   "func_wrapper_t", "TensorListMetadata", "CUDAFunctorOn"};
constexpr std::array<std::string_view, 12> kTypeWords{"unsigned", "int",   "long",     "float",
                                                      "double",   "bool",  "char",     "true",
                                                      "false",    "const", "BFloat16", "Half"};

struct Word {
  std::string_view text;
  bool is_argument = false;  ///< of a template
};

bool is_word_character(char character) {
  return std::isalnum(static_cast<unsigned char>(character)) != 0 || character == '_';
}

/// The names in it that are outside parentheses and are not namespaces.
std::vector<Word> words_of(std::string_view name) {
  std::vector<Word> words;
  int angles = 0;
  int parentheses = 0;
  for (size_t at = 0; at < name.size();) {
    size_t end = at;
    while (end < name.size() && is_word_character(name[end])) {
      ++end;
    }
    if (end == at) {
      angles += (name[at] == '<' ? 1 : 0) - (name[at] == '>' ? 1 : 0);
      parentheses += (name[at] == '(' ? 1 : 0) - (name[at] == ')' ? 1 : 0);
      ++end;
    } else if (parentheses == 0 && !name.substr(end).starts_with("::") &&
               std::isdigit(static_cast<unsigned char>(name[at])) == 0) {
      words.push_back({name.substr(at, end - at), angles > 0});
    }
    at = end;
  }
  return words;
}

std::string_view operation_in(const std::vector<Word>& words) {
  for (const Word& word : words) {
    const auto starts_it = [&](std::string_view start) { return word.text.starts_with(start); };
    if (word.is_argument && std::ranges::none_of(kPlumbing, starts_it) &&
        std::ranges::count(kTypeWords, word.text) == 0) {
      std::string_view operation = word.text;
      for (const std::string_view ending : {"_cuda", "_impl", "_kernel"}) {
        operation.remove_suffix(operation.ends_with(ending) ? ending.size() : 0);
      }
      return operation;
    }
  }
  return "";
}

}  // namespace

std::string short_kernel_name(std::string_view name) {
  const std::vector<Word> words = words_of(name);
  // The last, since a return type comes before it.
  const auto function = std::find_if(words.rbegin(), words.rend(),
                                     [](const Word& word) { return !word.is_argument; });
  if (function == words.rend()) {
    return "unnamed";
  }
  std::string text(function->text);
  const std::string_view operation = operation_in({function.base(), words.end()});
  if (!operation.empty() &&
      std::ranges::any_of(kWrappers, [&](std::string_view end) { return text.ends_with(end); })) {
    text.append(" (").append(operation).append(")");
  }
  return text.size() > kMostCharacters ? text.substr(0, kMostCharacters - 3) + "..." : text;
}

}  // namespace packrun::views
