#include "runner/profiling/calibration/plot.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "runner/support/text/printable.h"

namespace packrun {
namespace {

constexpr double kMargin = 64;
constexpr double kSide = 440;
constexpr double kLeastGain = 0.8;
constexpr double kBand = 0.1;

struct Series {
  SetShape shape;
  const char* label;
  const char* colour;
  const char* mark;  ///< a path from the point's centre
};

constexpr std::array kSeries{
    Series{SetShape::copies, "copies", "#0072b2", "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0"},
    Series{SetShape::pair, "unlike pairs", "#d55e00", "m0-4l4 7h-8z"},
    Series{SetShape::mixture, "mixtures", "#009e73", "m-4-4h8v8h-8z"}};

std::string escaped(const std::string& text) {
  std::string result;
  for (const char letter : printable(text)) {
    result += letter == '<' || letter == '>' || letter == '&' ? fmt::format("&#{};", int{letter})
                                                              : std::string(1, letter);
  }
  return result;
}

std::string label(double x, double y, const char* anchor, const std::string& text) {
  return fmt::format("<text x='{:.1f}' y='{:.1f}' text-anchor='{}'>{}</text>\n", x, y, anchor,
                     escaped(text));
}

std::string mark(double x, double y, const Series& series, const std::string& title) {
  return fmt::format(
      "<path d='M{:.1f} {:.1f}{}' fill='{}' fill-opacity='0.7'><title>{}</title></path>\n", x, y,
      series.mark, series.colour, escaped(title));
}

}  // namespace

std::string accuracy_plot(const Measurements& measurements) {
  double least = kLeastGain;
  double most = 2;
  for (const MeasuredSet& set : measurements.sets) {
    for (const double gain : {gain_of(set), gain_of(predict(set, measurements).value_or(set))}) {
      least = std::min(least, gain);
      most = std::max(most, gain * (1 + kBand));
    }
  }
  const auto x_of = [&](double gain) {
    return kMargin + kSide * std::log(gain / least) / std::log(most / least);
  };
  constexpr double kSize = kSide + 2 * kMargin;
  constexpr double kFar = kMargin + kSide;
  const auto y_of = [&](double gain) { return kSize - x_of(gain); };

  std::string svg = fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{0}' viewBox='0 0 {0} {0}' "
      "font-family='sans-serif' font-size='13'>\n<rect width='{0}' height='{0}' fill='white'/>\n",
      kSize);
  svg +=
      fmt::format("<path d='M{0} {1}V{2:.1f}L{3:.1f} {0}H{1}V{4:.1f}L{5:.1f} {1}z' fill='#eee'/>\n",
                  kMargin, kFar, y_of(least * (1 + kBand)), x_of(most / (1 + kBand)),
                  y_of(most * (1 - kBand)), x_of(least / (1 - kBand)));
  for (int doublings = 0; std::exp2(doublings) < most; ++doublings) {
    const double gain = std::exp2(doublings);
    svg += fmt::format("<path d='M{0:.1f} {2}V{3}M{2} {1:.1f}H{3}' stroke='#ddd'/>\n", x_of(gain),
                       y_of(gain), kMargin, kFar);
    svg += label(x_of(gain), kFar + 18, "middle", fmt::format("{:g}x", gain));
    svg += label(kMargin - 8, y_of(gain) + 4, "end", fmt::format("{:g}x", gain));
  }
  svg += fmt::format("<path d='M{0} {1}H{1}V{0}H{0}V{1}L{1} {0}' fill='none' stroke='#888'/>\n",
                     kMargin, kFar);
  svg +=
      label(kSize / 2, kMargin - 34, "middle", "Gain from sharing: " + measurements.gpu.gpu_type);
  svg += label(kSize / 2, kMargin - 14, "middle", "The grey band is within 10% of the measurement");
  svg += label(kSize / 2, kFar + 42, "middle", "measured");
  svg += "<g transform='rotate(-90)'>" + label(-kSize / 2, 20, "middle", "predicted") + "</g>\n";

  double legend_y = kMargin;
  for (const Series& series : kSeries) {
    const GainError error = gain_error(measurements, {series.shape});
    if (error.sets == 0) {
      continue;
    }
    legend_y += 20;
    svg += mark(kMargin + 16, legend_y - 4, series, series.label);
    svg += label(kMargin + 28, legend_y, "start",
                 fmt::format("{}: mean error {:.1f}%", series.label, 100 * error.mean));
    for (const MeasuredSet& set : measurements.sets) {
      const std::optional<MeasuredSet> predicted = predict(set, measurements);
      if (predicted && shape_of(set) == series.shape) {
        svg +=
            mark(x_of(gain_of(set)), y_of(gain_of(*predicted)), series, name_of(set, measurements));
      }
    }
  }
  return svg + "</svg>\n";
}

}  // namespace packrun
