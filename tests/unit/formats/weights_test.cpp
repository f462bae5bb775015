#include <algorithm>
#include <system_error>

#include "formats/weights/state_dict.h"
#include "tests/unit/formats/helpers.h"
#include "tests/unit/scratch_folder.h"

namespace packrun::test {
namespace {

using namespace formats;
using Names = std::vector<std::string>;
using Shape = std::vector<int64_t>;

/// A tensor whose data spells where it came from, and ends in a NUL.
SavedTensor saved(const std::string& name, const Shape& shape = {2},
                  const std::string& place = "") {
  const Bytes bytes = copy_bytes(place + name + '\0');
  const auto size = static_cast<int64_t>(bytes.size);
  return {name, shape, [=] {
            return Array{ElementType::uint8, {size}, {1}, bytes.data, bytes.owner};
          }};
}

StateDict dict(const std::string& place, const Names& names) {
  StateDict result{place};
  for (const std::string& name : names) {
    result.tensors.push_back(saved(name, {2}, place));
  }
  return result;
}

std::vector<WantedTensor> model(const Names& names) {
  std::vector<WantedTensor> wanted;
  for (const std::string& name : names) {
    wanted.push_back({name, {2}, wanted.size()});
  }
  return wanted;
}

Names chosen(const std::vector<StateDict>& dicts,
             const std::vector<WantedTensor>& wanted = model({"a.w", "b.w"}),
             const std::string& key = "") {
  Names names;
  for (const std::optional<Array>& array : fit_weights(dicts, {wanted, {}, key})) {
    names.emplace_back(array ? reinterpret_cast<const char*>(array->data) : "absent");
  }
  return names;
}

TEST_CASE("a file of peft's holds an adapter under names that leave out its own") {
  const auto wanted = model(
      {"net.base_model.q.base_layer.weight", "net.base_model.q.base_layer.bias",
       "net.base_model.q.lora_A.mine.weight", "net.base_model.q.lora_magnitude_vector.mine.weight",
       "net.base_model.e.lora_embedding_A.mine", "net.base_model.head.original_module.weight",
       "net.base_model.head.modules_to_save.mine.weight"});
  Names file{"base_model.q.base_layer.bias", "base_model.q.lora_A.weight",
             "base_model.q.lora_magnitude_vector", "base_model.e.lora_embedding_A",
             "base_model.head.weight"};
  CHECK(chosen({dict("", file)}, wanted) ==
        Names{"absent", file[0], file[1], file[2], file[3], "absent", file[4]});
  file.back() = "base_model.v.lora_A.weight";
  CHECK_REFUSED(chosen({dict("", file)}, wanted), "1 missing: 'base_model.head.weight'");
  CHECK_REFUSED(chosen({dict("", file)}, wanted), "1 extra: 'base_model.v.lora_A.weight'");
}

TEST_CASE("wrappers and an attribute's prefix are seen through") {
  for (const Names& names :
       {Names{"module.a.w", "module.b.w"}, Names{"a._orig_mod.w", "b.module.w"},
        Names{"_orig_mod.module.net.a.w", "_orig_mod.module.net.b.w"}}) {
    CHECK(chosen({dict("", names)}) == names);
  }
  CHECK(chosen({dict("", {"loss.weight", "body.a.w", "body.b.w"})}) ==
        Names{"body.a.w", "body.b.w"});
  CHECK(chosen({dict("", {"n_averaged", "module.a.w", "module.b.w"})})[0] == "module.a.w");
  CHECK(chosen({dict("", {"w"})}, model({"module.w"})) == Names{"w"});
  CHECK(chosen({dict("", {"w", "module.w"})}, model({"module.w", "w"})) == Names{"module.w", "w"});
}

TEST_CASE("the old names of a weight norm load into its successor") {
  const auto wanted =
      model({"a.parametrizations.weight.original0", "a.parametrizations.weight.original1"});
  CHECK(chosen({dict("", {"module.a.weight_v", "module.a.weight_g"})}, wanted) ==
        Names{"module.a.weight_g", "module.a.weight_v"});
}

TEST_CASE("a tensor of a type that cannot be read matters only if it is wanted") {
  const std::string header = R"({"odd.w":{"dtype":"F8_E5M2","shape":[8],"data_offsets":[0,8]},)"
                             R"("net.w":{"dtype":"U8","shape":[2],"data_offsets":[8,10]}})";
  const Bytes file = copy_bytes(bytes_of<uint64_t>({header.size()}) + header + "12345678ab");
  CHECK(parse_weights(file, {model({"w"}), {}, "net"}).at(0).value().data[1] == std::byte{'b'});
  CHECK(parse_weights(file, {model({"net.w"}), {"odd.*"}}).at(0).has_value());
  CHECK_REFUSED(parse_weights(file, {model({"net.w", "odd.w"})}),
                "'odd.w': its type 'F8_E5M2' is not");
}

TEST_CASE("a part of a larger model does not pass for the model") {
  CHECK_REFUSED(chosen({dict("", {"layers.0.w"})}, model({"w"})), "1 missing: 'w'");
  CHECK_REFUSED(chosen({dict("", {"a.w", "b.w", "c.w"})}), "1 extra: 'c.w'");
  CHECK_REFUSED(chosen({dict("", {"a.w", "b.w", "ema.a.w", "ema.b.w"})}), "2 extra: 'ema.a.w'");
  CHECK_REFUSED(chosen({dict("", {"net.a.w", "net.b.w", "net.ema.a.w", "net.ema.b.w"})}),
                "2 extra: 'net.ema.a.w'");
}

TEST_CASE("of several sets of weights, only the one that the key names is loaded") {
  const Names both{"a.w", "b.w"};
  const auto keyed = [&](const std::vector<StateDict>& dicts, const std::string& key) {
    return chosen(dicts, model(both), key)[0];
  };
  const std::vector<StateDict> apart{dict("ema.", both), dict("model.", both)};
  CHECK_REFUSED(chosen(apart), "Set weights_key to one of 'ema', 'model'");
  CHECK(keyed(apart, "model") == "model.a.w");
  CHECK_REFUSED(keyed(apart, "mode"), "no tensor under 'mode'");

  const StateDict together = dict("state.", {"ema.a.w", "ema.b.w", "_orig_mod.net.a.w", "net.b.w"});
  CHECK_REFUSED(chosen({together}), "one of 'state.ema', 'state.net'");
  CHECK_REFUSED(keyed({together}, "state"), "several sets");
  CHECK(keyed({together}, "state.net") == "state._orig_mod.net.a.w");
  CHECK(keyed({dict("", {"a.w", "b.w", "ema.a.w", "ema.b.w"})}, "ema") == "ema.a.w");
  CHECK(keyed({dict("", both), dict("ema.", both)}, ".") == "a.w");

  const Names normalised{"a.w", "a.running_mean"};
  CHECK_REFUSED(chosen({dict("model.", normalised), dict("ema.", {"a.w"})}, model(normalised)),
                "one of 'model', 'ema'");
  CHECK_REFUSED(chosen({dict("", {"net.a.w", "net.b.w", "temperature"})}),
                "would leave out 'temperature'");
  CHECK(chosen({dict("hyper_parameters.body.", both),
                dict("state_dict.", {"body.a.w", "body.b.w"})})[0] == "state_dict.body.a.w");

  const StateDict first = dict("best.", both);
  CHECK(chosen({first, {"last.", first.tensors}})[0] == "best.a.w");
}

TEST_CASE("a tied tensor needs one of its names, and a batch norm's counter none") {
  const std::vector<WantedTensor> wanted{
      {"embed.w", {2}, 0}, {"head.w", {2}, 0}, {"norm.num_batches_tracked", {}, 1}};
  CHECK(chosen({dict("", {"head.w"})}, wanted) == Names{"absent", "head.w", "absent"});
  CHECK_REFUSED(chosen({dict("", {"x"})}, wanted), "2 missing: 'embed.w', 'head.w'\n");
}

TEST_CASE("a mismatch is listed, with counts") {
  StateDict file = dict("model.", {"0", "1", "2", "3", "4", "5", "6", "7", "8", "9"});
  file.tensors.push_back(saved("a.w", {3}));
  CHECK_THROWS_WITH(chosen({dict("optimizer.state.0.", {"step"}), file}),
                    "the weights under 'model' do not fit the model\n"
                    "  1 missing: 'b.w'\n"
                    "  10 extra: '0', '1', '2', '3', '4', '5', '6', '7' and 2 more\n"
                    "  1 misshapen: 'a.w' ([3] in the file, [2] in the model)");
}

TEST_CASE("only a change to the last layer's outputs suggests dataset.classes") {
  const std::vector<WantedTensor> wanted{{"a.w", {8, 4}, 0}, {"b.w", {3, 8}, 1}, {"b.b", {3}, 2}};
  CHECK_REFUSED(
      chosen({{"", {saved("a.w", {8, 4}), saved("b.w", {5, 8}), saved("b.b", {5})}}}, wanted),
      "set dataset.classes to 5");
  CHECK_THROWS_WITH(
      chosen({{"", {saved("a.w", {8, 6}), saved("b.w", {3, 8}), saved("b.b", {3})}}}, wanted),
      "the weights do not fit the model\n"
      "  1 misshapen: 'a.w' ([8, 6] in the file, [8, 4] in the model)");
}

Array array(ElementType type, const Shape& shape, const std::string& bytes) {
  return view_array(copy_bytes(bytes), type, shape, contiguous_strides(shape));
}

TEST_CASE("what write_safetensors writes reads back, aligned and without a copy") {
  const std::vector<NamedArray> tensors{
      {"count", array(ElementType::int64, {}, "12345678")},
      {"half \"é\"", array(ElementType::bfloat16, {1, 1}, "hf")},
      {"empty", array(ElementType::uint8, {0, 4}, "")},
      {"mask", array(ElementType::boolean, {3}, "\1\1\1")},
  };
  const ScratchFolder folder;
  write_safetensors(folder.path() / "w", {tensors.rbegin(), tensors.rend()});
  const std::vector<NamedArray> read = read_safetensors(folder.path() / "w");
  REQUIRE(read.size() == tensors.size());
  for (const NamedArray& tensor : tensors) {
    const auto found = std::find_if(read.begin(), read.end(),
                                    [&](const auto& other) { return other.name == tensor.name; });
    REQUIRE(found != read.end());
    CHECK(found->array.type == tensor.array.type);
    CHECK(found->array.shape == tensor.array.shape);
    CHECK(elements(found->array) == elements(tensor.array));
  }
  CHECK(read[0].array.owner == read[1].array.owner);
  CHECK_THROWS_AS(write_safetensors("/dev/full", tensors), std::system_error);
}

TEST_CASE("a safetensors header must account for its data") {
  const auto read = [](const std::string& entry, const std::string& data) {
    const std::string header = R"({"w":{"dtype":)" + entry + "}}";
    return parse_safetensors(copy_bytes(bytes_of<uint64_t>({header.size()}) + header + data));
  };
  const Array unpadded = read(R"("F32","shape":[1],"data_offsets":[0,4])", "abcd")[0].array;
  CHECK(elements(unpadded) == "abcd");
  CHECK(reinterpret_cast<uintptr_t>(unpadded.data) % 4 == 0);
  CHECK_REFUSED(read(R"("F32","shape":[2],"data_offsets":[0,4])", "abcd"), "needs 8 bytes");
  CHECK_REFUSED(read(R"("U8","shape":[2],"data_offsets":[2,4])", "abcd"), "follows a gap");
  CHECK_REFUSED(read(R"("U8","shape":[2],"data_offsets":[0,2])", "abcd"), "2 bytes follow");
  CHECK_REFUSED(read(R"("F8_E4M3","shape":[1],"data_offsets":[0,1])", "a"), "'F8_E4M3' is not");
  CHECK_REFUSED(read(std::string(100'000, '[') + std::string(100'000, ']'), ""), "no 'dtype'");
}

}  // namespace
}  // namespace packrun::test
