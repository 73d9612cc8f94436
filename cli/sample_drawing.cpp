#include "cli/sample_drawing.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <png.h>

#include <algorithm>
#include <array>
#include <cereal/external/base64.hpp>
#include <cmath>
#include <cstring>
#include <limits>

#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kMostWrittenValues = 8;
constexpr std::uint64_t kLeastPictureSide = 8;
constexpr std::uint64_t kMostPlanes = 4;  // of a picture's last axis
constexpr std::size_t kLargestCodedPicture = 128 << 10;
constexpr std::size_t kLineColumns = 24;
constexpr int kLineHeight = 15;
constexpr int kCurveHeight = 90;
// Told apart by the colour-blind too.
constexpr std::array kCurveColours{"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                   "#e69f00", "#56b4e9", "#222"};
constexpr std::array<std::uint8_t, 3> kGapColour{255, 0, 255};

template <typename Value>
long double stored_at(const SampleValues& sample, std::uint64_t index) {
  Value value;
  std::memcpy(static_cast<void*>(&value), &sample.bytes[index * sizeof value], sizeof value);
  return value;
}

// Of a complex number, its magnitude. The type holds every integer, and any difference of doubles.
long double value_at(const SampleValues& sample, std::uint64_t index) {
  switch (sample.dtype) {
    case DType::kBool:
    case DType::kUInt8: return stored_at<std::uint8_t>(sample, index);
    case DType::kUInt16: return stored_at<std::uint16_t>(sample, index);
    case DType::kUInt32: return stored_at<std::uint32_t>(sample, index);
    case DType::kUInt64: return stored_at<std::uint64_t>(sample, index);
    case DType::kInt8: return stored_at<std::int8_t>(sample, index);
    case DType::kInt16: return stored_at<std::int16_t>(sample, index);
    case DType::kInt32: return stored_at<std::int32_t>(sample, index);
    case DType::kInt64: return stored_at<std::int64_t>(sample, index);
    case DType::kFloat16: return stored_at<_Float16>(sample, index);
    case DType::kFloat32: return stored_at<float>(sample, index);
    case DType::kFloat64: return stored_at<double>(sample, index);
    case DType::kComplex64:
      return std::hypot(stored_at<float>(sample, 2 * index),
                        stored_at<float>(sample, 2 * index + 1));
    case DType::kComplex128: break;
  }
  return std::hypot(stored_at<double>(sample, 2 * index), stored_at<double>(sample, 2 * index + 1));
}

std::string number_text(long double value, DType dtype) {
  const NumberKind kind = dtype_kind(dtype);
  if (std::isnan(value)) return "NaN";
  if (kind == NumberKind::kBool) return value != 0 ? "true" : "false";
  const bool is_whole = kind == NumberKind::kSigned || kind == NumberKind::kUnsigned;
  return is_whole ? fmt::format("{:.0f}", value) : fmt::format("{:.4g}", value);
}

std::string value_text(const SampleValues& sample, std::uint64_t index) {
  if (dtype_kind(sample.dtype) == NumberKind::kComplex) {
    const SampleValues parts{sample.bytes,
                             sample.dtype == DType::kComplex64 ? DType::kFloat32 : DType::kFloat64};
    return fmt::format("{:.4g}{:+.4g}j", value_at(parts, 2 * index),
                       value_at(parts, 2 * index + 1));
  }
  const long double value = value_at(sample, index);
  std::string number = number_text(value, sample.dtype);
  const bool is_class = sample.classes != nullptr && sample.dtype == DType::kInt64 && value >= 0 &&
                        value < sample.classes->size();
  if (!is_class) return number;
  return fmt::format(
      "{} ({})", shortened((*sample.classes)[static_cast<std::size_t>(value)], kLineColumns - 6),
      number);
}

void add_line(Drawing& drawing, std::string_view words, std::string_view style = "") {
  drawing.height += kLineHeight;
  drawing.svg +=
      fmt::format("<text y=\"{}\" {}>{}</text>\n", drawing.height - 2, style, xml_text(words));
}

void add_caption(Drawing& drawing, std::string_view words) {
  add_line(drawing, shortened(words, kLineColumns + 6), R"(font-size="10" fill="#666")");
}

Drawing as_text(const SampleValues& sample, std::uint64_t count) {
  Drawing drawing;
  std::string line;
  for (std::uint64_t index = 0; index < count; ++index) {
    const std::string word = value_text(sample, index) + (index + 1 < count ? "," : "");
    if (!line.empty() && display_width(line + word) >= kLineColumns) {
      add_line(drawing, line);
      line.clear();
    }
    line += (line.empty() ? "" : " ") + word;
  }
  add_line(drawing, count == 0 ? "empty" : line);
  return drawing;
}

// Of the finite values.
struct ValueRange {
  long double least = std::numeric_limits<long double>::infinity();
  long double most = -least;
  std::uint64_t gaps = 0;

  void add(long double value) {
    if (!std::isfinite(value)) return void(++gaps);
    least = std::min(least, value);
    most = std::max(most, value);
  }
  bool empty() const { return least > most; }
  // From 0 to 1. A constant is bright if it is more than 0, as in a mask.
  double share(long double value) const {
    return most > least ? static_cast<double>((value - least) / (most - least)) : value > 0;
  }
};

struct Axis {
  std::uint64_t length = 1;
  std::uint64_t stride = 0;
};

// The part of a sample that is shown.
struct Slice {
  std::uint64_t start = 0;
  Axis down, across, planes;
  std::string index;  // as in NumPy, unless it is the whole sample

  std::uint64_t place(std::uint64_t row, std::uint64_t column, std::uint64_t plane = 0) const {
    return start + row * down.stride + column * across.stride + plane * planes.stride;
  }
};

Slice slice_of(const Shape& shape) {
  std::vector<Axis> axes(shape.size());
  std::vector<std::size_t> left;  // those that are longer than 1, and not yet given a use
  std::uint64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    axes[axis] = {shape[axis], stride};
    if (shape[axis] > 1) left.insert(left.begin(), axis);
  }
  Slice slice;
  std::vector<std::string> index(shape.size(), ":");
  const auto take = [&] {
    const std::size_t axis = left.back();
    left.pop_back();
    return axis;
  };
  const auto fix = [&](std::size_t axis, std::uint64_t at) {
    slice.start += at * axes[axis].stride;
    index[axis] = std::to_string(at);
  };
  const bool has_planes_last = left.size() > 2 && shape[left.back()] <= kMostPlanes;
  if (has_planes_last && shape[left.back()] >= 3) {
    slice.planes = {3, axes[take()].stride};
  } else if (has_planes_last) {
    fix(take(), 0);
  }
  slice.across = axes[take()];
  if (!left.empty()) slice.down = axes[take()];
  if (!has_planes_last && !left.empty() && shape[left.back()] == 3) slice.planes = axes[take()];
  for (const std::size_t axis : left) fix(axis, shape[axis] / 2);
  if (std::ranges::count(index, ":") != std::ssize(index))
    slice.index = fmt::format("[{}]", fmt::join(index, ", "));
  return slice;
}

ValueRange range_of(const SampleValues& sample, const Slice& slice) {
  ValueRange range;
  for (std::uint64_t row = 0; row < slice.down.length; ++row) {
    for (std::uint64_t column = 0; column < slice.across.length; ++column) {
      for (std::uint64_t plane = 0; plane < slice.planes.length; ++plane)
        range.add(value_at(sample, slice.place(row, column, plane)));
    }
  }
  return range;
}

// For each step across the page the lowest value and the highest, so that no spike is lost. A gap
// lifts the pen.
std::string curve_path(const SampleValues& sample, const Slice& slice, std::uint64_t row,
                       const ValueRange& range) {
  const std::uint64_t length = slice.across.length;
  const std::uint64_t steps = std::min<std::uint64_t>(length, kDrawingWidth);
  std::string path;
  bool is_down = false;
  for (std::uint64_t step = 0; step < steps; ++step) {
    ValueRange here;
    for (std::uint64_t at = step * length / steps; at < (step + 1) * length / steps; ++at)
      here.add(value_at(sample, slice.place(row, at)));
    const double x =
        2 + (kDrawingWidth - 4) * static_cast<double>(step) / static_cast<double>(steps - 1);
    const auto y = [&](long double value) {
      return 2 + (kCurveHeight - 4) * (1 - range.share(value));
    };
    if (!here.empty())
      path += fmt::format("{}{:.1f} {:.1f}V{:.1f}", is_down ? 'L' : 'M', x, y(here.least),
                          y(here.most));
    is_down = !here.empty();
  }
  return path;
}

Drawing as_curves(const SampleValues& sample, const Slice& slice, const ValueRange& range) {
  Drawing drawing{fmt::format("<rect width=\"{}\" height=\"{}\" fill=\"#f6f6f6\"/>\n",
                              kDrawingWidth, kCurveHeight),
                  kCurveHeight};
  for (std::uint64_t row = 0; row < slice.down.length; ++row) {
    drawing.svg += fmt::format(
        "<path d=\"{}\" fill=\"none\" stroke=\"{}\" stroke-linecap=\"round\" "
        "stroke-linejoin=\"round\"/>\n",
        curve_path(sample, slice, row, range), kCurveColours.at(row));
  }
  return drawing;
}

Drawing embedded(std::string_view type, std::string_view content, int width, int height,
                 std::string_view style) {
  return {fmt::format("<image width=\"{}\" height=\"{}\" {} href=\"data:image/{};base64,{}\"/>\n",
                      width, height, style, type,
                      cereal::base64::encode(reinterpret_cast<const unsigned char*>(content.data()),
                                             content.size())),
          height};
}

std::string png_of(const std::vector<std::uint8_t>& colours, std::uint32_t width,
                   std::uint32_t height) {
  png_image image{
      .version = PNG_IMAGE_VERSION, .width = width, .height = height, .format = PNG_FORMAT_RGB};
  png_alloc_size_t bytes = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string png(bytes, '\0');
  if (png_image_write_to_memory(&image, png.data(), &bytes, 0, colours.data(), 0, nullptr) == 0)
    throw Error(fmt::format("libpng can't write a picture: {}.", image.message));
  png.resize(bytes);
  return png;
}

// At the size that it has on the page, so that no viewer blurs it.
Drawing as_picture(const SampleValues& sample, const Slice& slice, ValueRange range) {
  const std::uint64_t longer = std::max(slice.down.length, slice.across.length);
  const auto pixels = [&](const Axis& axis) {
    return static_cast<std::uint32_t>(
        std::max<std::uint64_t>(kDrawingWidth / 4, axis.length * kDrawingWidth / longer));
  };
  const std::uint32_t width = pixels(slice.across);
  const std::uint32_t height = pixels(slice.down);
  if (sample.dtype == DType::kUInt8 && slice.planes.length == 3) range = {0, 255};
  std::vector<std::uint8_t> colours;
  for (std::uint64_t y = 0; y < height; ++y) {
    for (std::uint64_t x = 0; x < width; ++x) {
      for (std::size_t plane = 0; plane < kGapColour.size(); ++plane) {
        const long double value = value_at(
            sample,
            slice.place(y * slice.down.length / height, x * slice.across.length / width, plane));
        colours.push_back(std::isfinite(value) ? std::lround(255 * range.share(value))
                                               : kGapColour[plane]);
      }
    }
  }
  return embedded("png", png_of(colours, width, height), static_cast<int>(width),
                  static_cast<int>(height), "");
}

// The viewer decodes it. What follows its end, as padding does, is passed over.
std::optional<Drawing> as_coded_picture(const SampleValues& sample) {
  const std::string_view content(reinterpret_cast<const char*>(sample.bytes.data()),
                                 sample.bytes.size());
  const bool is_jpeg = content.starts_with("\xff\xd8\xff");
  if (sample.dtype != DType::kUInt8 || sample.shape.size() != 1 ||
      (!is_jpeg && !content.starts_with("\x89PNG\r\n")))
    return std::nullopt;
  const std::string_view unpadded = content.substr(0, content.find_last_not_of('\0') + 1);
  Drawing drawing;
  if (unpadded.size() <= kLargestCodedPicture)
    drawing = embedded(is_jpeg ? "jpeg" : "png", unpadded, kDrawingWidth, kDrawingWidth,
                       R"(preserveAspectRatio="xMinYMax")");
  add_caption(drawing,
              fmt::format("a {} of {}", is_jpeg ? "JPEG" : "PNG", format_bytes(unpadded.size())));
  return drawing;
}

}  // namespace

Drawing draw_sample(const SampleValues& sample) {
  const std::uint64_t count = element_count(sample.shape);
  if (count <= kMostWrittenValues) return as_text(sample, count);
  if (std::optional<Drawing> coded = as_coded_picture(sample)) return *std::move(coded);

  Slice slice = slice_of(sample.shape);
  const ValueRange range = range_of(sample, slice);
  const bool is_series = slice.planes.length == 1 &&
                         std::min(slice.down.length, slice.across.length) < kLeastPictureSide;
  if (is_series && slice.down.length > slice.across.length) std::swap(slice.down, slice.across);
  Drawing drawing = is_series ? as_curves(sample, slice, range) : as_picture(sample, slice, range);
  if (!range.empty()) {
    const bool is_complex = dtype_kind(sample.dtype) == NumberKind::kComplex;
    add_caption(drawing, fmt::format("{}{} to {}", is_complex ? "abs " : "",
                                     number_text(range.least, sample.dtype),
                                     number_text(range.most, sample.dtype)));
  }
  if (range.gaps > 0) add_caption(drawing, format_count(range.gaps) + " NaN or infinite");
  if (!slice.index.empty()) add_caption(drawing, slice.index);
  return drawing;
}

std::string shortened(std::string_view text, std::size_t columns) {
  // Some characters have no width, so the bytes need a bound too.
  const std::string_view tail = text.substr(text.size() - std::min(text.size(), 4 * columns));
  const std::string_view kept = last_columns(tail, columns);
  return (kept.size() < text.size() ? "…" : "") + std::string(kept);
}

}  // namespace stoker
