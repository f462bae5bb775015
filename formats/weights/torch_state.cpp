#include "formats/weights/torch_state.h"

#include <fmt/format.h>

#include <deque>
#include <set>

namespace packrun::formats {
namespace {

using pickle::Object;
using pickle::object_in;
using pickle::Value;

constexpr std::string_view kRebuild = "_rebuild_";
constexpr int kMaxWrappers = 4;

// Types that PyTorch gained later have no storage class: an untyped one comes with a dtype.
constexpr TypeNames<15> kTorchTypeNames{{
    {"BoolStorage", ElementType::boolean},
    {"ByteStorage", ElementType::uint8},
    {"CharStorage", ElementType::int8},
    {"ShortStorage", ElementType::int16},
    {"IntStorage", ElementType::int32},
    {"LongStorage", ElementType::int64},
    {"HalfStorage", ElementType::float16},
    {"BFloat16Storage", ElementType::bfloat16},
    {"FloatStorage", ElementType::float32},
    {"DoubleStorage", ElementType::float64},
    {"ComplexFloatStorage", ElementType::complex64},
    {"UntypedStorage", ElementType::uint8},
    {"uint16", ElementType::uint16},
    {"uint32", ElementType::uint32},
    {"uint64", ElementType::uint64},
}};

void require(bool holds) {
  if (!holds) {
    throw FormatError("its description is damaged");
  }
}

template <typename T>
T item(const Object* tuple, size_t index) {
  require(tuple != nullptr && index < tuple->items.size() &&
          std::holds_alternative<T>(tuple->items[index]));
  return std::get<T>(tuple->items[index]);
}

std::vector<int64_t> sizes(const Object* tuple) {
  require(tuple->items.size() <= kMaxAxes);
  std::vector<int64_t> result(tuple->items.size());
  for (size_t i = 0; i < result.size(); ++i) {
    result[i] = item<int64_t>(tuple, i);
  }
  return result;
}

TorchTensor describe_plain_tensor(std::string_view function, const Object* arguments) {
  const bool has_dtype = function == "_rebuild_tensor_v3";
  if (!has_dtype && function != "_rebuild_tensor_v2" && function != "_rebuild_tensor") {
    throw FormatError(fmt::format("it is made by {}, so is not a plain dense tensor with data",
                                  quoted_text(function)));
  }
  const TorchStorage storage = describe_storage(*item<Object*>(arguments, 0));
  const ElementType type =
      has_dtype ? tensor_type(kTorchTypeNames, item<Object*>(arguments, 6)->name) : storage.type;
  // A last dictionary holds flags that change what the stored numbers mean.
  const Object* flags = pickle::object_in(arguments->items.back());
  for (const std::string_view flag : {"neg", "conj"}) {
    if (flags != nullptr && !flags->entries.empty() && flags->entries[0] == Value(flag)) {
      throw FormatError(fmt::format("it is a lazy view: save tensor.resolve_{}()", flag));
    }
  }
  return {storage, type, item<int64_t>(arguments, 1), sizes(item<Object*>(arguments, 2)),
          sizes(item<Object*>(arguments, 3))};
}

/// Whether it is a tensor or a parameter of any kind, even one that cannot be read.
bool is_tensor(const Object& object) {
  return object.kind == Object::Kind::call && object.module.starts_with("torch.") &&
         object.name.starts_with(kRebuild);
}

TorchTensor describe_tensor(const Object& tensor) {
  std::string_view function = tensor.name;
  const Object* arguments = tensor.arguments;
  for (int i = 0; i < kMaxWrappers; ++i) {
    if (function.starts_with("_rebuild_parameter")) {
      const Object* data = item<Object*>(arguments, 0);
      function = data->name;
      arguments = data->arguments;
    } else if (function.starts_with("_rebuild_from_type")) {  // a subclass, or with attributes
      function = item<Object*>(arguments, 0)->name;
      arguments = item<Object*>(arguments, 2);
    }
  }
  return describe_plain_tensor(function, arguments);
}

// A pickle can use one object many times, so its size does not bound the work of listing it.
// This is roughly the bytes that the lists may take, and allows some 250,000 tensors.
constexpr size_t kBudget = size_t{64} << 20U;
constexpr size_t kCostOfName = 200;

// People save (model, optimizer, epoch). A longer list is data, such as a history of losses.
constexpr size_t kMaxListSearched = 16;

struct Child {
  std::string name;
  const Object* object;
  bool is_repeat = false;  ///< the object has an earlier name too
};

/// What an object was made from, as in set([a, b]) and Python 2's OrderedDict([[key, value]]).
const Object* first_argument(const Object& object) {
  const Object* arguments = object.arguments;
  return arguments == nullptr || arguments->items.empty() ? nullptr
                                                          : object_in(arguments->items[0]);
}

class Search {
 public:
  explicit Search(const LoadTensor& load) : load_(load) {}

  std::vector<StateDict> run(const Object& root) {
    std::vector<StateDict> dicts;
    std::set<const Object*> seen{&root};
    for (std::deque<Child> queue{{"", &root}}; !queue.empty(); queue.pop_front()) {
      const auto& [place, object, is_repeat] = queue.front();
      StateDict dict{place, module_state(*object)};
      for (const Child& child : children(object, place)) {
        if (is_tensor(*child.object)) {
          dict.tensors.push_back(saved_tensor(child.name.substr(place.size()), *child.object));
        } else if (!is_repeat) {
          // A dictionary saved under two keys is found by both, but searched only once.
          queue.push_back({child.name + ".", child.object, !seen.insert(child.object).second});
        }
      }
      if (!dict.tensors.empty()) {
        dicts.push_back(std::move(dict));
      }
    }
    return dicts;
  }

 private:
  void spend(size_t cost) {
    spent_ += cost;
    if (spent_ > kBudget) {
      throw FormatError("its pickle holds too many objects. Save the state dict alone");
    }
  }

  /// The objects in a dictionary or a short list, each named by `prefix` and its key.
  std::vector<Child> children(const Object* parent, const std::string& prefix) {
    std::vector<Child> found;
    if (parent == nullptr) {
      return found;
    }
    const auto add = [&](const Value& key, const Value& value) {
      spend(1);
      const auto* text = std::get_if<std::string_view>(&key);
      const auto* number = std::get_if<int64_t>(&key);
      if (object_in(value) != nullptr && (text != nullptr || number != nullptr)) {
        found.push_back({prefix + (text != nullptr ? std::string(*text) : std::to_string(*number)),
                         object_in(value)});
        spend(kCostOfName + found.back().name.size());
      }
    };
    for (size_t i = 0; i < parent->entries.size(); i += 2) {
      add(parent->entries[i], parent->entries[i + 1]);
    }
    for (size_t i = 0; parent->items.size() <= kMaxListSearched && i < parent->items.size(); ++i) {
      add(static_cast<int64_t>(i), parent->items[i]);
    }
    if (const Object* pairs = first_argument(*parent); pairs && parent->name == "OrderedDict") {
      spend(pairs->items.size());
      for (const Value& item : pairs->items) {
        if (const Object* pair = object_in(item); pair != nullptr && pair->items.size() == 2) {
          add(pair->items[0], pair->items[1]);
        }
      }
    }
    return found;
  }

  const Object* attribute(const Object& object, std::string_view name) {
    if (object.state != nullptr) {
      const std::vector<Value>& entries = object.state->entries;
      spend(entries.size());
      for (size_t i = 0; i < entries.size(); i += 2) {
        if (entries[i] == Value(name)) {
          return object_in(entries[i + 1]);
        }
      }
    }
    return nullptr;
  }

  std::set<std::string_view> unsaved_buffers(const Object& module) {
    const Object* set = attribute(module, "_non_persistent_buffers_set");
    if (set != nullptr && set->kind == Object::Kind::call) {
      set = first_argument(*set);
    }
    std::set<std::string_view> names;
    for (size_t i = 0; set != nullptr && i < set->items.size(); ++i) {
      const auto* name = std::get_if<std::string_view>(&set->items[i]);
      spend(kCostOfName + (name != nullptr ? names.insert(*name).first->size() : 0));
    }
    return names;
  }

  /// What state_dict() would return, if `root` is a whole nn.Module.
  std::vector<SavedTensor> module_state(const Object& root) {
    std::vector<SavedTensor> tensors;
    for (std::deque<Child> queue{{"", &root}}; !queue.empty(); queue.pop_front()) {
      const std::string& prefix = queue.front().name;
      const Object* module = queue.front().object;
      const std::set<std::string_view> unsaved = unsaved_buffers(*module);
      for (const char* kind : {"_parameters", "_buffers"}) {
        for (const Child& child : children(attribute(*module, kind), prefix)) {
          if (is_tensor(*child.object) && !unsaved.contains(child.name.substr(prefix.size()))) {
            tensors.push_back(saved_tensor(child.name, *child.object));
          }
        }
      }
      for (const Child& child : children(attribute(*module, "_modules"), prefix)) {
        queue.push_back({child.name + ".", child.object});
      }
    }
    return tensors;
  }

  /// A tensor that cannot be read is an error only if the model wants it.
  SavedTensor saved_tensor(const std::string& name, const Object& object) const {
    try {
      const TorchTensor tensor = describe_tensor(object);
      return {name, tensor.shape, [&load = load_, tensor] { return load(tensor); }};
    } catch (const FormatError& error) {
      return {.name = name, .fault = error.what()};
    }
  }

  const LoadTensor& load_;
  size_t spent_ = 0;
};

}  // namespace

std::vector<StateDict> find_state_dicts(const Value& root, const LoadTensor& load) {
  std::vector<StateDict> dicts;
  if (const Object* object = object_in(root)) {
    dicts = Search(load).run(*object);
  }
  if (dicts.empty()) {
    throw FormatError(
        "it holds no dictionary of tensors. Save one with torch.save(model.state_dict(), FILE)");
  }
  return dicts;
}

bool is_storage(const Object& object) {
  return object.kind == Object::Kind::persistent_id && object.arguments != nullptr &&
         !object.arguments->items.empty() &&
         object.arguments->items[0] == Value(std::string_view("storage"));
}

TorchStorage describe_storage(const Object& storage) {
  // ("storage", class, key, device, size), and before PyTorch 1.6 the view that it is, or None.
  require(is_storage(storage));
  const Object* id = storage.arguments;
  if (pickle::object_in(id->items.back()) != nullptr) {
    throw FormatError("it views a storage as PyTorch 0.3 did: load it in Python and save it again");
  }
  return {item<std::string_view>(id, 2), tensor_type(kTorchTypeNames, item<Object*>(id, 1)->name)};
}

}  // namespace packrun::formats
