// Declaring a plugin's parameters, and reading the values that a manifest gave them.
#pragma once

#include <packrun/abi.h>

#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace packrun::sdk {

/// Throw this to have the error shown at the manifest line of one parameter.
/// Any other exception is shown at the plugin's line.
class ParameterError : public std::runtime_error {
 public:
  ParameterError(std::string parameter, const std::string& message)
      : std::runtime_error(message), parameter_(std::move(parameter)) {}

  const std::string& parameter() const { return parameter_; }

 private:
  std::string parameter_;
};

/// The type of a parameter that names a file or folder. packrun checks that it exists and makes
/// it absolute; read it as std::string.
struct File {};

namespace detail {

template <typename T>
inline constexpr bool is_list = false;
template <typename T>
inline constexpr bool is_list<std::vector<T>> = true;

template <typename T>
constexpr uint32_t type_code() {
  if constexpr (is_list<T>) {
    return type_code<typename T::value_type>();
  } else if constexpr (std::is_same_v<T, bool>) {
    return PACKRUN_TYPE_BOOLEAN;
  } else if constexpr (std::is_integral_v<T>) {
    return PACKRUN_TYPE_INTEGER;
  } else if constexpr (std::is_floating_point_v<T>) {
    return PACKRUN_TYPE_REAL;
  } else if constexpr (std::is_same_v<T, File>) {
    return PACKRUN_TYPE_PATH;
  } else {
    static_assert(std::is_same_v<T, std::string>,
                  "a parameter is a bool, int64_t, double, std::string, File or a vector of one");
    return PACKRUN_TYPE_TEXT;
  }
}

/// Owns what a PackrunValue points to.
class OwnedValue {
 public:
  OwnedValue() = default;

  template <typename T>
  explicit OwnedValue(const T& value) {
    scalars_.type = is_list<T> ? uint32_t{PACKRUN_TYPE_LIST} : type_code<T>();
    if constexpr (is_list<T>) {
      for (const typename T::value_type& item : value) {
        items_.emplace_back(item);
      }
    } else if constexpr (std::is_integral_v<T>) {
      scalars_.integer = value;
    } else if constexpr (std::is_floating_point_v<T>) {
      scalars_.real = value;
    } else {
      text_ = value;
    }
  }

  /// Valid until this object moves or is viewed again.
  PackrunValue view() {
    item_views_.clear();
    for (OwnedValue& item : items_) {
      item_views_.push_back(item.view());
    }
    PackrunValue value = scalars_;
    value.text = text_.c_str();
    value.items = item_views_.data();
    value.item_count = item_views_.size();
    return value;
  }

 private:
  PackrunValue scalars_{};
  std::string text_;
  std::vector<OwnedValue> items_;
  std::vector<PackrunValue> item_views_;
};

}  // namespace detail

/// One parameter. Make it with parameter(), required() or optional().
class Parameter {
 public:
  template <typename T>
  Parameter(std::type_identity<T> /*type*/, std::string name, std::string help, bool required,
            detail::OwnedValue default_value)
      : name_(std::move(name)),
        help_(std::move(help)),
        type_(detail::type_code<T>()),
        is_list_(detail::is_list<T>),
        required_(required),
        default_value_(std::move(default_value)) {}

  Parameter at_least(double minimum) && {
    minimum_ = minimum;
    return std::move(*this);
  }

  Parameter at_most(double maximum) && {
    maximum_ = maximum;
    return std::move(*this);
  }

  Parameter one_of(const std::vector<std::string>& choices) && {
    choices_ = detail::OwnedValue(choices);
    return std::move(*this);
  }

  /// Makes a File plain text when the parameter `other` is set: with an archive, say, it then
  /// names a member. `other` is a full name, such as "train.path".
  Parameter text_if_set(std::string other) && {
    text_if_set_ = std::move(other);
    return std::move(*this);
  }

  /// Valid until this object moves or is viewed again.
  PackrunParameter view() {
    return {sizeof(PackrunParameter),
            name_.c_str(),
            help_.c_str(),
            type_,
            is_list_,
            required_,
            default_value_.view(),
            choices_.view(),
            minimum_,
            maximum_,
            text_if_set_.c_str()};
  }

 private:
  std::string name_;
  std::string help_;
  uint32_t type_;
  bool is_list_;
  bool required_;
  detail::OwnedValue default_value_;
  detail::OwnedValue choices_;
  double minimum_ = -std::numeric_limits<double>::infinity();
  double maximum_ = std::numeric_limits<double>::infinity();
  std::string text_if_set_;
};

using Parameters = std::vector<Parameter>;

/// A parameter with a default. Job ids leave defaults out, so never change one.
template <typename T>
Parameter parameter(std::string name, const std::type_identity_t<T>& default_value,
                    std::string help) {
  return {std::type_identity<T>{}, std::move(name), std::move(help), false,
          detail::OwnedValue(default_value)};
}

/// A parameter that every manifest must give.
template <typename T>
Parameter required(std::string name, std::string help) {
  return {std::type_identity<T>{}, std::move(name), std::move(help), true, {}};
}

/// A parameter that may be absent: ask Settings::has().
template <typename T>
Parameter optional(std::string name, std::string help) {
  return {std::type_identity<T>{}, std::move(name), std::move(help), false, {}};
}

/// The checked values of a plugin's parameters. Valid only during its constructor.
class Settings {
 public:
  Settings(PackrunSettings settings, const PackrunReply& reply)
      : settings_(settings), reply_(&reply) {}

  bool has(std::string_view name) const { return find(name) != nullptr; }

  /// T is the declared type, or std::string for a File.
  template <typename T>
  T get(std::string_view name) const {
    const PackrunValue* value = find(name);
    if (value == nullptr) {
      throw ParameterError(std::string(name), "'" + std::string(name) + "' is not set");
    }
    return convert<T>(*value, name);
  }

  /// Shows a warning at the parameter's manifest line when the manifest is validated.
  void warn(const std::string& parameter, const std::string& message) const {
    reply_->warning(reply_->context, parameter.c_str(), message.c_str());
  }

 private:
  const PackrunValue* find(std::string_view name) const {
    for (size_t i = 0; i < settings_.count; ++i) {
      if (settings_.items[i].name == name) {
        return &settings_.items[i].value;
      }
    }
    return nullptr;
  }

  template <typename T>
  static T convert(const PackrunValue& value, std::string_view name) {
    const uint32_t type =
        value.type == PACKRUN_TYPE_PATH ? uint32_t{PACKRUN_TYPE_TEXT} : value.type;
    if (type != (detail::is_list<T> ? uint32_t{PACKRUN_TYPE_LIST} : detail::type_code<T>())) {
      throw std::logic_error("the plugin reads '" + std::string(name) +
                             "' as another type than it declares");
    }
    if constexpr (detail::is_list<T>) {
      T items;
      for (size_t i = 0; i < value.item_count; ++i) {
        items.push_back(convert<typename T::value_type>(value.items[i], name));
      }
      return items;
    } else if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(value.integer);
    } else if constexpr (std::is_floating_point_v<T>) {
      return static_cast<T>(value.real);
    } else {
      return value.text;
    }
  }

  PackrunSettings settings_;
  const PackrunReply* reply_;
};

}  // namespace packrun::sdk
