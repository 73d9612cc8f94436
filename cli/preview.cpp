#include "cli/preview.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "cli/sample_drawing.hpp"
#include "client/opening/stream.hpp"
#include "common/error.hpp"
#include "common/os/file_io.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kShownSamples = 6;
constexpr std::size_t kMostShownFields = 24;
constexpr int kMargin = 16;
constexpr std::string_view kSvgStart = "<svg ";

std::string placed(std::size_t column, int top, const std::string& svg) {
  return fmt::format("<g transform=\"translate({} {})\">\n{}</g>\n",
                     kMargin + column * (kDrawingWidth + kMargin), top, svg);
}

std::string heading(std::string_view bold, std::string_view rest) {
  constexpr std::size_t kLongestName = 80;
  return fmt::format("<text><tspan font-weight=\"bold\">{}</tspan>{}{}</text>\n",
                     xml_text(shortened(bold, kLongestName)), bold.empty() ? "" : " ",
                     xml_text(rest));
}

// A row for each field, and a column for each sample.
std::string page_of(const Stream& stream, const Batch& batch) {
  std::string page;
  int top = 24;
  for (std::size_t sample = 0; sample < batch.size(); ++sample)
    page += placed(sample, top, heading("", "sample " + format_count(batch.indices[sample])));
  const std::vector<FieldInfo>& fields = stream.fields();
  for (std::size_t field = 0; field < std::min(fields.size(), kMostShownFields); ++field) {
    const FieldInfo& info = fields[field];
    const Shape& shape = batch.shapes.empty() ? info.shape : batch.shapes[field];
    top += 28;
    page += placed(
        0, top,
        heading(info.name, fmt::format("{} {}", format_shape(shape), dtype_name(info.dtype))));
    top += 8;
    const std::size_t bytes = element_count(shape) * dtype_size(info.dtype);
    const auto& classes = stream.spec().fields[field].classes;
    int height = 0;
    for (std::size_t sample = 0; sample < batch.size(); ++sample) {
      const Drawing drawing = draw_sample({batch.fields[field].subspan(sample * bytes, bytes),
                                           info.dtype, shape, classes ? &*classes : nullptr});
      page += placed(sample, top, drawing.svg);
      height = std::max(height, drawing.height);
    }
    top += height;
  }
  if (fields.size() > kMostShownFields) {
    top += 28;
    page +=
        placed(0, top,
               heading("", fmt::format("and {}; --fields chooses",
                                       counted(fields.size() - kMostShownFields, "other field"))));
  }
  return fmt::format(
      "{0}xmlns=\"http://www.w3.org/2000/svg\" width=\"{1}\" height=\"{2}\" viewBox=\"0 0 {1} "
      "{2}\" "
      "font-family=\"sans-serif\" font-size=\"12\" fill=\"#222\">\n<title>Samples</title>\n"
      "<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{3}</svg>\n",
      kSvgStart, kMargin + kShownSamples * (kDrawingWidth + kMargin), top + kMargin, page);
}

}  // namespace

void check_preview_path(const std::filesystem::path& path) {
  if (path.extension() != ".svg" && path.extension() != ".SVG")
    throw SpecError(
        fmt::format(R"({}: a preview is SVG. End its name with ".svg".)", path.string()));
  std::error_code unknown;
  if (!exists(path, unknown)) return;
  std::string start(kSvgStart.size(), '\0');
  if (is_regular_file(path, unknown)) {
    start.resize(std::ifstream(path).read(start.data(), std::ssize(start)).gcount());
    if (start.empty() || start == kSvgStart) return;
  }
  throw SpecError(
      fmt::format("{}: is there already, and is no preview. Choose another name.", path.string()));
}

std::size_t write_preview(const std::shared_ptr<DaemonLink>& daemon, StreamSpec spec,
                          const std::filesystem::path& path) {
  spec.batch_size = std::min(spec.batch_size, kShownSamples);
  spec.workers = 0;
  spec.rank = 0;
  spec.world_size = 1;
  spec.finds_ranks = false;
  Stream stream(daemon, std::move(spec));
  const Batch batch = stream.next();
  if (const int code = replace_file(absolute(path), page_of(stream, batch)); code != 0) {
    throw Error(fmt::format("cannot write {}: {}. Give --preview another place.", path.string(),
                            std::strerror(code)));
  }
  return batch.size();
}

}  // namespace stoker
