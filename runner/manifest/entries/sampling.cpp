#include "runner/manifest/entries/sampling.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "runner/manifest/keys/values.h"
#include "runner/support/hash.h"

namespace packrun::manifest {
namespace {

constexpr int kFractionBits = 53;
constexpr int kLeastDigits = 6;
constexpr int kMostDigits = 17;

/// low * (high / low) ^ fraction, where `bits` are the fraction's binary digits. Unlike pow(),
/// sqrt() gives the same in every library.
double between_in_ratio(double low, double high, uint64_t bits) {
  double value = low;
  double factor = std::sqrt(high) / std::sqrt(low);
  for (int digit = 0; digit < kFractionBits; ++digit, bits <<= 1) {
    value *= bits >> 63 != 0 ? factor : 1;
    factor = std::sqrt(factor);
  }
  return value;
}

std::string rounded(double value, double low, double high) {
  const double size = std::max(std::abs(low), std::abs(high));
  int digits = kLeastDigits;
  double width = (high - low) * 10;
  while (width < size && digits < kMostDigits) {
    width *= 10;
    ++digits;
  }
  const double near = parse_real(fmt::format("{:.{}g}", value, digits)).value_or(value);
  return fmt::format("{}", std::clamp(near, low, high));
}

}  // namespace

Draws::Draws(int64_t seed, std::string_view key)
    : stream_(std::stoull(stable_hash(fmt::format("{}:{}", seed, key)), nullptr, 16)) {}

// SplitMix64.
uint64_t Draws::bits(size_t sample) const {
  uint64_t state = stream_ + (uint64_t{sample} + 1) * 0x9e3779b97f4a7c15;
  state = (state ^ (state >> 30)) * 0xbf58476d1ce4e5b9;
  state = (state ^ (state >> 27)) * 0x94d049bb133111eb;
  return state ^ (state >> 31);
}

int64_t Draws::integer(size_t sample, int64_t low, int64_t high) const {
  const uint64_t count = static_cast<uint64_t>(high) - static_cast<uint64_t>(low) + 1;
  const uint64_t offset = count == 0 ? bits(sample) : bits(sample) % count;  // 0 stands for 2^64
  return static_cast<int64_t>(static_cast<uint64_t>(low) + offset);
}

int64_t Draws::log_integer(size_t sample, int64_t low, int64_t high) const {
  const auto top = static_cast<double>(high);
  const double value = between_in_ratio(static_cast<double>(low), top + 1, bits(sample));
  return value >= top ? high : std::max(low, static_cast<int64_t>(value));
}

std::string Draws::uniform(size_t sample, double low, double high) const {
  const double fraction =
      std::ldexp(static_cast<double>(bits(sample) >> (64 - kFractionBits)), -kFractionBits);
  // Spelt out, because a compiler fuses a * b + c on some processors only.
  return rounded(std::fma(fraction, high, std::fma(-fraction, low, low)), low, high);
}

std::string Draws::log_uniform(size_t sample, double low, double high) const {
  return rounded(between_in_ratio(low, high, bits(sample)), low, high);
}

}  // namespace packrun::manifest
