// A text or a run of token ids, cut into windows for predicting the next token.
#include "formats/arrays/tokens.h"

#include "formats/arrays/array_tensor.h"
#include "formats/mapped_file.h"
#include "plugins/datasets/splits.h"

namespace {

using namespace packrun::sdk;
using namespace packrun::formats;
using namespace packrun::datasets;

constexpr int64_t kByteValues = 256;
constexpr int64_t kLargestVocabulary = int64_t{1} << 24;

TokenFile open_tokens(const Settings& settings, const std::string& path) {
  const auto raw_type = settings.has("dtype")
                            ? find_type(kRawTokenTypes, settings.get<std::string>("dtype"))
                            : std::nullopt;
  return parse_file(path, [&](const Bytes& file) {
    TokenFile tokens = parse_tokens(file, path, raw_type, encoding_of(settings));
    const auto context = settings.get<int64_t>("context");
    if (tokens.count() <= context) {
      throw FormatError(c10::str("it holds ", tokens.count(), " tokens, and one sample with a ",
                                 "'context' of ", context, " needs ", context + 1));
    }
    return tokens;
  });
}

/// The least vocabulary that holds the file's tokens.
int64_t vocabulary_of(const Settings& settings, const TokenFile& tokens) {
  const bool is_stated = settings.has("vocabulary");
  const int64_t limit = is_stated ? settings.get<int64_t>("vocabulary") : kLargestVocabulary;
  if (tokens.is_text && !is_stated) {
    return kByteValues;
  }
  const auto [id, position] = largest_token(tokens);
  if (id >= static_cast<uint64_t>(limit)) {
    throw FormatError(c10::str("it holds the id ", id, " at position ", position, ", but ",
                               is_stated ? "'vocabulary' is " : "the largest vocabulary is ", limit,
                               settings.has("dtype") ? ": check 'dtype'" : ""));
  }
  return is_stated ? limit : static_cast<int64_t>(id) + 1;
}

class Tokens : public Dataset {
 public:
  static Parameters declare() {
    Parameters parameters;
    for (const std::string split : kSplits) {
      parameters.push_back(
          optional<File>(split + ".path", "a text file, or ids: a .npy file or raw; may be gzip"));
    }
    parameters.push_back(
        required<int64_t>("context", "tokens in a sample").at_least(2).at_most(kLargestVocabulary));
    parameters.push_back(
        optional<int64_t>("vocabulary", "number of ids; else 256 for text, or the largest plus 1")
            .at_least(2)
            .at_most(kLargestVocabulary));
    std::vector<std::string> types;
    for (const auto& [name, type] : kRawTokenTypes) {
      types.emplace_back(name);
    }
    parameters.push_back(
        optional<std::string>("dtype", "reads a file with no header as ids of this type")
            .one_of(types));
    declare_encoding(parameters);
    return parameters;
  }

  explicit Tokens(const Settings& settings) {
    std::map<bool, std::string> path_if_text;
    for (const std::string split : kSplits) {
      const std::string key = split + ".path";
      if (!settings.has(key)) {
        continue;
      }
      const auto path = settings.get<std::string>(key);
      const TokenFile tokens = blaming(key, [&] { return open_tokens(settings, path); });
      path_if_text[tokens.is_text] = path;
      if (path_if_text.size() > 1) {
        throw ParameterError(key, path_if_text[true] + " is text, but " + path_if_text[false] +
                                      " holds ids: save every split the same way");
      }
      vocabulary_ =
          std::max(vocabulary_, blaming(key, [&] {
                     return at_place(path, [&] { return vocabulary_of(settings, tokens); });
                   }));
      const auto context = settings.get<int64_t>("context");
      splits_.emplace(split, Split{{token_windows(tokens, context, 0), path},
                                   {token_windows(tokens, context, 1), path}});
    }
    if (splits_.empty()) {
      throw std::runtime_error("the dataset needs a split, such as train: {path: FILE}");
    }
  }

  int64_t sample_count(const std::string& split) const override {
    return splits_.contains(split) ? splits_.at(split).x.shape().front() : 0;
  }

  Tensors read(const std::string& split, const at::Tensor& indices) const override {
    const std::vector<int64_t> samples = samples_of(indices);
    // Bytes would be taken for pixels, and divided by 255.
    const auto ids = [&](const StoredSource& source) {
      return to_tensor(source.read_rows(samples)).to(at::kInt);
    };
    return {{"x", ids(splits_.at(split).x)}, {"y", ids(splits_.at(split).y)}};
  }

  int64_t class_count() const override { return vocabulary_; }

 private:
  struct Split {
    StoredSource x;
    StoredSource y;
  };

  std::map<std::string, Split> splits_;
  int64_t vocabulary_ = 2;
};

}  // namespace

PACKRUN_DATASET(Tokens, "A text as bytes, or token ids, in windows for predicting the next token")
