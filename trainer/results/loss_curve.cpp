#include "trainer/results/loss_curve.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "common/text.hpp"
#include "trainer/fit/progress_text.hpp"

namespace stoker::trainer {
namespace {

constexpr double kPageWidth = 900;
constexpr double kLossHeight = 400;
constexpr double kScoreHeight = 280;
constexpr double kLogarithmicRatio = 50;
constexpr std::size_t kMostDots = 40;
constexpr std::size_t kMostStretches = 1000;
constexpr std::string_view kDashed = R"(stroke="#777" stroke-dasharray="4 4")";

struct Frame {
  double left, top, width, height;

  double right() const { return left + width; }
  double bottom() const { return top + height; }
};

struct Curve {
  std::string_view label;
  std::string_view colour;  // told apart by the colour-blind too
  std::span<const double> values;
  EpochSchedule measured;
};

// The round step that cuts `span` into at most `parts`.
double round_step(double span, double parts) {
  const double power = std::pow(10, std::floor(std::log10(span / parts)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power * parts >= span) return factor * power;
  }
  return 10 * power;
}

// The vertical one. It starts and ends on a tick.
class ScoreAxis {
 public:
  ScoreAxis(double least, double most)
      : is_logarithmic_(least > 0 && most / least > kLogarithmicRatio) {
    double low = scaled(least);
    double high = scaled(most);
    if (high - low <= 1e-5 * std::abs(high)) {
      const double margin = high == 0 ? 1 : 0.1 * std::abs(high);
      if (low != 0) low -= margin;
      high += margin;
    }
    step_ = std::max(round_step(high - low, 6), is_logarithmic_ ? 1.0 : 0.0);
    first_tick_ = std::llround(std::floor(low / step_));
    last_tick_ = std::llround(std::ceil(high / step_));
  }

  bool is_logarithmic() const { return is_logarithmic_; }

  std::vector<double> ticks() const {
    std::vector<double> values;
    for (long long tick = first_tick_; tick <= last_tick_; ++tick) {
      const double place = static_cast<double>(tick) * step_;
      values.push_back(is_logarithmic_ ? std::pow(10, place) : place);
    }
    return values;
  }

  // From 0 at the bottom to 1 at the top.
  double share(double value) const {
    return (scaled(value) / step_ - static_cast<double>(first_tick_)) /
           static_cast<double>(last_tick_ - first_tick_);
  }

 private:
  double scaled(double value) const { return is_logarithmic_ ? std::log10(value) : value; }

  bool is_logarithmic_;
  double step_;
  long long first_tick_;
  long long last_tick_;
};

// Of a long run, the ends and the lowest and highest of each stretch, so that no spike is lost.
std::vector<std::size_t> drawn_epochs(std::span<const double> values) {
  const std::size_t stretch = 1 + values.size() / kMostStretches;
  std::vector<std::size_t> epochs{0, values.size() - 1};
  for (std::size_t first = 0; first < values.size(); first += stretch) {
    const auto part = values.subspan(first, std::min(stretch, values.size() - first));
    const auto [lowest, highest] = std::ranges::minmax_element(part);
    epochs.push_back(first + static_cast<std::size_t>(lowest - part.begin()));
    epochs.push_back(first + static_cast<std::size_t>(highest - part.begin()));
  }
  std::ranges::sort(epochs);
  epochs.erase(std::unique(epochs.begin(), epochs.end()), epochs.end());
  return epochs;
}

ScoreAxis axis_for(std::span<const Curve> curves) {
  std::vector<double> extremes;
  for (const Curve& curve : curves) {
    const auto [least, most] = std::ranges::minmax(curve.values);
    extremes.insert(extremes.end(), {least, most});
  }
  return {std::ranges::min(extremes), std::ranges::max(extremes)};
}

// One score's chart.
class Panel {
 public:
  Panel(const Frame& box, std::span<const Curve> curves)
      : curves_(curves),
        plot_{box.left + 76, box.top + 60, box.width - 100, box.height - 108},
        axis_(axis_for(curves)),
        epochs_(curves.front().values.size()) {}

  std::string draw(std::string_view name, std::optional<std::size_t> kept_epoch) {
    const std::string title = std::string(name) + (axis_.is_logarithmic() ? " (log scale)" : "");
    const double size = std::min(16.0, 1.5 * plot_.width / static_cast<double>(title.size()));
    text(plot_.left, plot_.top - 36, fmt::format(R"(font-size="{:.0f}" font-weight="bold")", size),
         xml_text(title));
    draw_axes();
    if (kept_epoch) mark(*kept_epoch);
    // The legend has the scores of the saved model.
    for (double left = plot_.left; const Curve& curve : curves_) {
      line(left, plot_.top - 19, left + 18, plot_.top - 19,
           fmt::format(R"(stroke="{}" stroke-width="3")", curve.colour));
      const std::size_t saved = kept_epoch.value_or(epochs_);
      std::string legend(curve.label);
      if (curve.measured.includes(saved)) {
        legend += " " + format_score(curve.values[curve.measured.count_through(saved) - 1]);
      }
      text(left + 24, plot_.top - 15, "", legend);
      left += 160;
      draw_curve(curve);
    }
    return svg_;
  }

 private:
  double x_of(std::size_t epoch) const {
    constexpr double kInset = 12;
    const double share =
        epochs_ == 1 ? 0.5 : static_cast<double>(epoch - 1) / static_cast<double>(epochs_ - 1);
    return plot_.left + kInset + share * (plot_.width - 2 * kInset);
  }
  double y_of(double value) const { return plot_.bottom() - axis_.share(value) * plot_.height; }

  void draw_axes() {
    for (const double tick : axis_.ticks()) {
      line(plot_.left, y_of(tick), plot_.right(), y_of(tick), R"(stroke="#e3e3e3")");
      text(plot_.left - 8, y_of(tick) + 4, R"(text-anchor="end")", fmt::format("{:.7g}", tick));
    }
    line(plot_.left, plot_.bottom(), plot_.right(), plot_.bottom(), R"(stroke="#777")");
    const auto step = static_cast<std::size_t>(
        std::max(1.0, round_step(static_cast<double>(epochs_), plot_.width / 60)));
    for (std::size_t tick = step > 2 ? 0 : step; tick <= epochs_; tick += step) {
      const std::size_t epoch = std::max<std::size_t>(tick, 1);
      line(x_of(epoch), plot_.bottom(), x_of(epoch), plot_.bottom() + 5, R"(stroke="#777")");
      text(x_of(epoch), plot_.bottom() + 19, R"(text-anchor="middle")", format_count(epoch));
    }
    text(plot_.left + plot_.width / 2, plot_.bottom() + 38, R"(text-anchor="middle")", "epoch");
  }

  void mark(std::size_t epoch) {
    const double x = x_of(epoch);
    line(x, plot_.top, x, plot_.bottom(), kDashed);
    if (plot_.width < kPageWidth / 2) return;  // the legend has no room for it
    line(plot_.right() - 150, plot_.top - 19, plot_.right() - 130, plot_.top - 19, kDashed);
    text(plot_.right() - 124, plot_.top - 15, "", "saved: epoch " + format_count(epoch));
  }

  void draw_curve(const Curve& curve) {
    std::string points;
    for (const std::size_t index : drawn_epochs(curve.values)) {
      const double x = x_of(curve.measured.epoch_of(index));
      const double y = y_of(curve.values[index]);
      points += fmt::format("{}{:.1f},{:.1f}", points.empty() ? "" : " ", x, y);
      if (curve.values.size() > kMostDots) continue;
      svg_ += fmt::format("<circle cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"3\" fill=\"{}\"/>\n", x, y,
                          curve.colour);
    }
    svg_ += fmt::format(
        "<polyline points=\"{}\" fill=\"none\" stroke=\"{}\" stroke-width=\"{}\" "
        "stroke-linejoin=\"round\"/>\n",
        points, curve.colour, epochs_ > kMostStretches / 4 ? 1 : 2);
  }

  void line(double x1, double y1, double x2, double y2, std::string_view style) {
    svg_ += fmt::format("<line x1=\"{:.1f}\" y1=\"{:.1f}\" x2=\"{:.1f}\" y2=\"{:.1f}\" {}/>\n", x1,
                        y1, x2, y2, style);
  }

  void text(double x, double y, std::string_view style, std::string_view words) {
    svg_ += fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" {}>{}</text>\n", x, y, style, words);
  }

  std::span<const Curve> curves_;
  Frame plot_;
  ScoreAxis axis_;
  std::size_t epochs_;
  std::string svg_;
};

}  // namespace

std::string loss_curve_svg(const History& history, const EpochSchedule& validated,
                           std::optional<std::size_t> kept_epoch) {
  std::vector<std::string> others;
  for (const auto& [name, values] : history) {
    if (name != "loss" && !is_validation_score(history, name)) others.push_back(name);
  }
  const auto panel = [&](const std::string& name, const Frame& box) {
    std::vector<Curve> curves{{"training", "#0072b2", history.at(name)}};
    if (const auto twin = history.find(std::string(kValidationPrefix) + name);
        twin != history.end()) {
      curves.push_back({"validation", "#d55e00", twin->second, validated});
    }
    return Panel(box, curves).draw(name, kept_epoch);
  };

  Frame box{0, 0, kPageWidth, kLossHeight};
  std::string panels = panel("loss", box);
  const double width = others.size() == 1 ? kPageWidth : kPageWidth / 2;
  for (const std::string& name : others) {
    const bool has_room = box.right() + width <= kPageWidth;
    box = {has_room ? box.right() : 0, has_room ? box.top : box.bottom(), width, kScoreHeight};
    panels += panel(name, box);
  }
  return fmt::format(
      "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{0}\" height=\"{1}\" viewBox=\"0 0 {0} "
      "{1}\" font-family=\"sans-serif\" font-size=\"12\" fill=\"#222\">\n"
      "<title>Scores by epoch</title>\n"
      "<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{2}</svg>\n",
      kPageWidth, box.bottom(), panels);
}

}  // namespace stoker::trainer
