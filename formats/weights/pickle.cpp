#include "formats/weights/pickle.h"

#include <fmt/format.h>

#include <bit>
#include <map>

namespace packrun::formats::pickle {
namespace {

// One byte can make an object, so these bound memory. A tensor takes about 7 objects and 20 steps.
constexpr size_t kMaxObjects = 2'000'000;
constexpr size_t kMaxSteps = 10'000'000;
constexpr int kMaxProtocol = 5;

/// Named as in Python's pickletools.
enum class Opcode : uint8_t {
  mark = '(',
  stop = '.',
  pop = '0',
  pop_mark = '1',
  binbytes = 'B',
  short_binbytes = 'C',
  binfloat = 'G',
  text_int = 'I',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  none = 'N',
  binpersid = 'Q',
  reduce = 'R',
  binstring = 'T',
  short_binstring = 'U',
  binunicode = 'X',
  append = 'a',
  build = 'b',
  global = 'c',
  appends = 'e',
  binget = 'h',
  long_binget = 'j',
  obj = 'o',
  binput = 'q',
  long_binput = 'r',
  setitem = 's',
  tuple = 't',
  setitems = 'u',
  empty_tuple = ')',
  empty_list = ']',
  empty_dict = '}',
  proto = 0x80,
  newobj = 0x81,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  newtrue = 0x88,
  newfalse = 0x89,
  long1 = 0x8a,
  long4 = 0x8b,
  short_binunicode = 0x8c,
  binunicode8 = 0x8d,
  binbytes8 = 0x8e,
  empty_set = 0x8f,
  additems = 0x90,
  frozenset = 0x91,
  newobj_ex = 0x92,
  stack_global = 0x93,
  memoize = 0x94,
  frame = 0x95,
  bytearray8 = 0x96,
};

Value long_value(std::string_view bytes) {
  if (bytes.size() > sizeof(int64_t)) {
    return {};
  }
  int64_t value = !bytes.empty() && static_cast<int8_t>(bytes.back()) < 0 ? -1 : 0;
  std::memcpy(&value, bytes.data(), bytes.size());
  return value;
}

class Machine {
 public:
  Machine(ByteReader& reader, std::deque<Object>& objects) : reader_(reader), objects_(objects) {}

  Value run() {
    for (size_t steps = 0; steps < kMaxSteps && objects_.size() < kMaxObjects; ++steps) {
      const auto opcode = reader_.read<Opcode>();
      if (opcode == Opcode::stop) {
        return pop();
      }
      step(opcode);
    }
    throw FormatError("its pickle holds millions of objects. Save the state dict alone");
  }

 private:
  void step(Opcode opcode) {
    switch (opcode) {
      case Opcode::proto:
        return require(reader_.read<uint8_t>() <= kMaxProtocol, "a protocol above 5");
      case Opcode::frame:
        return reader_.skip(sizeof(uint64_t));
      case Opcode::mark:
        return marks_.push_back(stack_.size());
      case Opcode::pop:
        return void(pop());
      case Opcode::pop_mark:
        return void(pop_marked());

      case Opcode::none:
        return push({});
      case Opcode::newtrue:
      case Opcode::newfalse:
        return push(opcode == Opcode::newtrue);
      case Opcode::binfloat:  // which is big-endian
        return push(std::bit_cast<double>(__builtin_bswap64(reader_.read<uint64_t>())));
      case Opcode::text_int:
        reader_.take_line();
        return push({});
      case Opcode::binint:
        return push(int64_t{reader_.read<int32_t>()});
      case Opcode::binint1:
        return push(int64_t{reader_.read<uint8_t>()});
      case Opcode::binint2:
        return push(int64_t{reader_.read<uint16_t>()});
      case Opcode::long1:
        return push(long_value(counted<uint8_t>()));
      case Opcode::long4:
        return push(long_value(counted<uint32_t>()));
      case Opcode::short_binbytes:
      case Opcode::short_binstring:
      case Opcode::short_binunicode:
        return push(counted<uint8_t>());
      case Opcode::binbytes:
      case Opcode::binstring:
      case Opcode::binunicode:
        return push(counted<uint32_t>());
      case Opcode::binbytes8:
      case Opcode::binunicode8:
      case Opcode::bytearray8:
        return push(counted<uint64_t>());

      case Opcode::empty_dict:
      case Opcode::empty_list:
      case Opcode::empty_set:
      case Opcode::empty_tuple:
        return push_object({});
      case Opcode::tuple1:
        return push_object({.items = pop(1)});
      case Opcode::tuple2:
        return push_object({.items = pop(2)});
      case Opcode::tuple3:
        return push_object({.items = pop(3)});
      case Opcode::tuple:
      case Opcode::frozenset:
      case Opcode::obj:
        return push_object({.items = pop_marked()});
      case Opcode::append:
        return extend(&Object::items, pop(1));
      case Opcode::appends:
      case Opcode::additems:
        return extend(&Object::items, pop_marked());
      case Opcode::setitem:
        return extend(&Object::entries, pop(2));
      case Opcode::setitems:
        return extend(&Object::entries, pop_marked());

      case Opcode::binput:
        return remember(reader_.read<uint8_t>());
      case Opcode::long_binput:
        return remember(reader_.read<uint32_t>());
      case Opcode::memoize:
        return remember(memo_.size());
      case Opcode::binget:
        return recall(reader_.read<uint8_t>());
      case Opcode::long_binget:
        return recall(reader_.read<uint32_t>());

      case Opcode::global:
        return push_global({reader_.take_line(), reader_.take_line()});
      case Opcode::stack_global:
        return push_global(pop(2));
      case Opcode::reduce:
      case Opcode::newobj:
        return push_call(pop(2));
      case Opcode::newobj_ex:
        return push_call(pop(3));
      case Opcode::binpersid:
        return push_object({.kind = Object::Kind::persistent_id, .arguments = object_in(pop())});
      case Opcode::build:
        return set_state(pop());
      default:
        return require(false, "an unknown opcode");
    }
  }

  void require(bool holds, const char* otherwise) const {
    if (!holds) {
      throw FormatError(fmt::format("its pickle is damaged: it has {} before offset {}", otherwise,
                                    reader_.position()));
    }
  }

  template <typename Length>
  std::string_view counted() {
    return reader_.take(reader_.read<Length>());
  }

  size_t depth() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  void push(Value value) { stack_.push_back(value); }
  void push_object(Object object) { push(&objects_.emplace_back(std::move(object))); }

  const Value& top() const {
    require(depth() > 0, "too few values");
    return stack_.back();
  }

  Object& top_object() const {
    require(object_in(top()) != nullptr, "a plain value in place of an object");
    return *std::get<Object*>(top());
  }

  Value pop() {
    const Value value = top();
    stack_.pop_back();
    return value;
  }

  std::vector<Value> pop(size_t count) {
    require(depth() >= count, "too few values");
    std::vector<Value> values(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return values;
  }

  std::vector<Value> pop_marked() {
    require(!marks_.empty(), "a missing mark");
    std::vector<Value> values = pop(depth());
    marks_.pop_back();
    return values;
  }

  void extend(std::vector<Value> Object::*member, const std::vector<Value>& values) {
    require(member == &Object::items || values.size() % 2 == 0, "a key without a value");
    std::vector<Value>& list = top_object().*member;
    list.insert(list.end(), values.begin(), values.end());
  }

  void set_state(const Value& state) { top_object().state = object_in(state); }

  void remember(size_t key) { memo_[key] = top(); }

  void recall(size_t key) {
    const auto found = memo_.find(key);
    require(found != memo_.end(), "a reference to nothing");
    push(found->second);
  }

  void push_global(const std::vector<Value>& names) {
    const auto* module = std::get_if<std::string_view>(&names.front());
    const auto* name = std::get_if<std::string_view>(&names.back());
    require(module != nullptr && name != nullptr, "a name that is not text");
    push_object({.kind = Object::Kind::global, .module = *module, .name = *name});
  }

  /// `parts` starts with what is called, and its arguments.
  void push_call(const std::vector<Value>& parts) {
    Object call{.kind = Object::Kind::call, .arguments = object_in(parts[1])};
    const Object* callee = object_in(parts[0]);
    // Before PyTorch 1.6 a module's class is the persistent id ("module", class, file, source).
    if (callee != nullptr && callee->kind == Object::Kind::persistent_id &&
        callee->arguments != nullptr && callee->arguments->items.size() > 1) {
      callee = object_in(callee->arguments->items[1]);
    }
    if (callee != nullptr && callee->kind == Object::Kind::global) {
      call.module = callee->module;
      call.name = callee->name;
    }
    push_object(std::move(call));
  }

  ByteReader& reader_;
  std::deque<Object>& objects_;
  std::vector<Value> stack_;
  std::vector<size_t> marks_;
  std::map<size_t, Value> memo_;
};

}  // namespace

Pickle::Pickle(ByteReader& reader) : root_(Machine(reader, objects_).run()) {}

}  // namespace packrun::formats::pickle
