#include "runner/worker/plugin_host/python_object.h"

#include <algorithm>
#include <atomic>
#include <iostream>
#include <mutex>
#include <thread>
#include <utility>

#include "runner/worker/device/device.h"
#include "runner/worker/plan/setting_error.h"
#include "runner/worker/plan/stopwatch.h"
#include "runner/worker/plugin_host/python_turn.h"

namespace packrun::worker {
namespace {

struct TensorForPython {
  const char* name;
  c10::TensorImpl* tensor;
};

/// With a tensor, `text` is its name. Otherwise it is JSON.
using PythonAnswer = void (*)(void* to, const char* text, c10::TensorImpl* tensor);
using PythonCall = bool (*)(int64_t object, const char* method, const char* arguments,
                            const TensorForPython* tensors, size_t count, PythonAnswer answer,
                            void* to);

constexpr int64_t kPythonRoot = 0;
constexpr std::chrono::milliseconds kLeastPatience{5};
constexpr int kPatiencePerPause = 20;

PythonCall python_entry = nullptr;
std::mutex turn_mutex;
std::atomic<Clock::time_point> driver_wanted_turn_at;
std::atomic<Clock::duration> helpers_last_turn;
Clock::time_point helpers_turn_start;
bool driver_has_turn = false;

void take_answer(void* to, const char* text, c10::TensorImpl* tensor) {
  auto& answer = *static_cast<PythonObject::Answer*>(to);
  if (tensor == nullptr) {
    answer.value = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  } else {
    using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
    answer.tensors.add(text, at::Tensor(Pointer::reclaim_copy(tensor)));
  }
}

PythonObject::Answer call_python(int64_t object, const std::string& method,
                                 const nlohmann::json& arguments = {},
                                 const sdk::Tensors& tensors = {}) {
  TORCH_CHECK(python_entry != nullptr, "this worker has no Python");
  std::vector<TensorForPython> given;
  for (const auto& [name, tensor] : tensors) {
    given.push_back({name.c_str(), tensor.unsafeGetTensorImpl()});
  }
  const std::string text = arguments.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  PythonObject::Answer answer;
  if (python_entry(object, method.c_str(), text.c_str(), given.data(), given.size(), take_answer,
                   &answer)) {
    return answer;
  }
  const auto key = answer.value.at("key").get<std::string>();
  const auto message = answer.value.at("message").get<std::string>();
  if (key.empty()) {
    throw CaptureError(message);
  }
  throw SettingError(key, message);
}

/// Puts away the generators and globals of whichever job last ran.
void leave_python_job() {
  try {
    call_python(kPythonRoot, "leave");
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    std::_Exit(1);  // the next job would get another's state
  }
}

}  // namespace

PythonObject::PythonObject(const char* kind, const nlohmann::json& arguments)
    : number_(call_python(kPythonRoot, kind, arguments).value.get<int64_t>()) {}

PythonObject::~PythonObject() {
  try {
    call_python(kPythonRoot, "drop", {{"number", number_}});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
  }
}

PythonObject::Answer PythonObject::run(const char* method, const nlohmann::json& arguments,
                                       const sdk::Tensors& tensors) const {
  return call_python(number_, std::string("*") + method, arguments, tensors);
}

PythonObject::Answer PythonObject::ask(const char* method, const nlohmann::json& arguments,
                                       const sdk::Tensors& tensors) const {
  return call_python(number_, method, arguments, tensors);
}

std::string current_python_line() {
  const auto place = call_python(kPythonRoot, "where").value.get<std::string>();
  return place.empty() ? "" : " (" + place + ")";
}

PythonTurn::PythonTurn() {
  if (python_entry == nullptr) {
    return;
  }
  // A job takes several turns to reach its first replay. If a slow model were built between each
  // two, the GPU would stand idle, so the driver may go on for as long as the last helper did.
  const Clock::duration patience =
      std::max<Clock::duration>(helpers_last_turn.load(), kLeastPatience);
  const Clock::duration pause = patience / kPatiencePerPause;
  const Clock::time_point deadline = Clock::now() + patience;
  while (driver_wanted_turn_at.load() > Clock::now() - pause && Clock::now() < deadline) {
    std::this_thread::sleep_for(pause / 2);
  }
  turn_mutex.lock();
  helpers_turn_start = Clock::now();
  leave_python_job();
}

PythonTurn::~PythonTurn() {
  if (python_entry != nullptr) {
    leave_python_job();
    helpers_last_turn = Clock::now() - helpers_turn_start;
    turn_mutex.unlock();
  }
}

bool try_python_turn() {
  if (python_entry == nullptr) {
    return true;
  }
  driver_has_turn = driver_has_turn || turn_mutex.try_lock();
  driver_wanted_turn_at = driver_has_turn ? Clock::time_point::max() : Clock::now();
  return driver_has_turn;
}

void end_python_turn() {
  if (std::exchange(driver_has_turn, false)) {
    driver_wanted_turn_at = Clock::now();
    turn_mutex.unlock();
  }
}

/// Python calls this before packrun_worker_main().
extern "C" [[gnu::visibility("default")]] void packrun_worker_set_python(PythonCall call) {
  python_entry = call;
}

}  // namespace packrun::worker
