// A list of named tensors: a batch, a model's outputs, or its state.
#pragma once

#include <ATen/core/Tensor.h>

#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace packrun::sdk {

struct NamedTensor {
  std::string name;
  at::Tensor tensor;
};

/// Keeps the order in which tensors were added.
class Tensors {
 public:
  Tensors() = default;
  Tensors(std::initializer_list<NamedTensor> items) : items_(items) {}
  /// Lets a model with one output return a plain tensor.
  // NOLINTNEXTLINE(google-explicit-constructor)
  Tensors(at::Tensor output) : items_{{"output", std::move(output)}} {}

  void add(std::string name, at::Tensor tensor) {
    items_.push_back({std::move(name), std::move(tensor)});
  }

  /// Null if there is no such tensor.
  const at::Tensor* find(std::string_view name) const {
    for (const NamedTensor& item : items_) {
      if (item.name == name) {
        return &item.tensor;
      }
    }
    return nullptr;
  }

  const at::Tensor& operator[](std::string_view name) const {
    if (const at::Tensor* tensor = find(name)) {
      return *tensor;
    }
    std::string names;
    for (const NamedTensor& item : items_) {
      names += (names.empty() ? "" : ", ") + item.name;
    }
    throw std::out_of_range("no tensor is named '" + std::string(name) + "'; there are: " + names);
  }

  const at::Tensor& first() const { return items_.at(0).tensor; }
  bool empty() const { return items_.empty(); }
  size_t size() const { return items_.size(); }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

 private:
  std::vector<NamedTensor> items_;
};

}  // namespace packrun::sdk
