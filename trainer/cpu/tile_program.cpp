#include "trainer/cpu/tile_program.hpp"

#include <algorithm>

namespace stoker::trainer {
namespace {

constexpr std::int64_t kTileValues = 512;
// A line apart, so that a store to one register doesn't look like one to the next.
constexpr std::int64_t kRegisterFloats = kTileValues + 16;
constexpr std::size_t kMostRegisters = MapKernel::kMostInstructions + MapKernel::kMostOperands;

std::span<const std::uint8_t> arguments_of(const MapKernel::Instruction& instruction) {
  return {instruction.arguments, static_cast<std::size_t>(arity_of(instruction.function))};
}

// Where its rows follow each other, a tile is one row.
Tile flattened(Tile tile) {
  if (tile.row_stride != tile.columns * tile.column_stride) return tile;
  return {1, tile.rows * tile.columns, 0, tile.column_stride};
}

}  // namespace

// One thread's way through a part of the box.
class TileProgram::Pass {
 public:
  Pass(const TileProgram& program, std::span<void* const> arrays, std::int64_t values)
      : program_(program),
        kernel_(program.kernel_),
        arrays_(arrays),
        down_(kernel_.extents.size() - 2) {
    struct alignas(64) Registers {
      float values[kMostRegisters * kRegisterFloats];
    };
    static thread_local const auto memory = std::make_unique<Registers>();
    registers_ = memory->values;
    for (std::size_t i = 0; i < kernel_.instructions.size(); ++i) {
      loaded_[i] = {};
      values_[i] = at(program.lines_[i].place);
      if (kernel_.instructions[i].function != Function::kConstant) continue;
      std::fill_n(at(program.lines_[i].place), std::min(values, kTileValues),
                  kernel_.instructions[i].constant);
    }
    for (std::size_t i = 0; i < kernel_.outputs.size(); ++i) gathered_[i] = {};
  }

  void run_tile(const Extents& place, std::int64_t rows, std::int64_t columns) {
    rows_ = rows;
    columns_ = columns;
    for (std::size_t i = 0; i < kernel_.operands.size(); ++i) {
      const MapKernel::Operand& operand = kernel_.operands[i];
      addresses_[i] =
          static_cast<std::byte*>(arrays_[i]) +
          offset_of(place, operand.strides) * static_cast<std::int64_t>(bytes_of(operand.element));
    }
    for (std::size_t i = 0; i < kernel_.instructions.size(); ++i) {
      const MapKernel::Instruction& instruction = kernel_.instructions[i];
      const Line& line = program_.lines_[i];
      const std::uint8_t* from = instruction.arguments;
      if (line.loop != nullptr) {
        float* out = line.direct_output < 0 ? at(line.place)
                                            : static_cast<float*>(addresses_[line.direct_output]);
        line.loop(out, values_[from[0]], values_[from[1]], values_[from[2]], rows * columns);
        values_[i] = out;
      } else if (instruction.function == Function::kLoad) {
        read(i, from[0]);
      } else if (instruction.function == Function::kIndex) {
        count_tile(static_cast<std::uint32_t>(offset_of(place, program_.index_strides_)),
                   flattened({rows, columns, program_.index_strides_[down_], 1}), at(line.place));
      }
    }
    for (std::size_t i = 0; i < kernel_.outputs.size(); ++i) write(i);
  }

  void finish() {
    for (std::size_t i = 0; i < kernel_.outputs.size(); ++i) flush(i);
  }

 private:
  // What a register holds.
  struct Holding {
    void* address;
    std::int64_t rows;
    std::int64_t columns;
  };

  float* at(int place) const { return registers_ + std::max(place, 0) * kRegisterFloats; }

  std::int64_t offset_of(const Extents& place, std::span<const std::int64_t> strides) const {
    std::int64_t offset = 0;
    for (std::size_t axis = 0; axis < down_ + 2; ++axis) offset += place[axis] * strides[axis];
    return offset;
  }

  Tile tile_of(std::size_t operand, std::int64_t rows, std::int64_t columns) const {
    const auto& strides = kernel_.operands[operand].strides;
    return flattened({rows, columns, strides[down_], strides[down_ + 1]});
  }

  bool covers_tile(const Holding& held, std::size_t operand) const {
    return held.address == addresses_[operand] && held.columns == columns_ && held.rows >= rows_;
  }

  // A value for each channel is spread over the tile once, and serves all that follow.
  void read(std::size_t line, std::size_t operand) {
    const int place = program_.lines_[line].place;
    if (place < 0) {
      values_[line] = static_cast<const float*>(addresses_[operand]);
    } else if (!covers_tile(loaded_[line], operand)) {
      load_tile(kernel_.operands[operand].element, kernel_.instructions[line].as_integer,
                addresses_[operand], tile_of(operand, rows_, columns_), at(place));
      loaded_[line] = {addresses_[operand], rows_, columns_};
    }
  }

  void write(std::size_t number) {
    const auto [instruction, operand, fold] = kernel_.outputs[number];
    const float* values = values_[instruction];
    void* address = addresses_[operand];
    const int accumulator = program_.accumulators_[number];
    if (fold == Fold::kNone) {
      if (values == address) return;
      store_tile(values, kernel_.operands[operand].element, address,
                 tile_of(operand, rows_, columns_));
    } else if (accumulator < 0) {
      fold_tile(fold, values, static_cast<float*>(address), tile_of(operand, rows_, columns_));
    } else if (covers_tile(gathered_[number], operand)) {
      fold_tile(fold, values, at(accumulator), {1, rows_ * columns_, 0, 1});
    } else {
      flush(number);
      std::copy_n(values, rows_ * columns_, at(accumulator));
      gathered_[number] = {address, rows_, columns_};
    }
  }

  void flush(std::size_t number) {
    const Holding& held = gathered_[number];
    if (held.address == nullptr) return;
    const MapKernel::Output& output = kernel_.outputs[number];
    fold_tile(output.fold, at(program_.accumulators_[number]), static_cast<float*>(held.address),
              tile_of(output.operand, held.rows, held.columns));
  }

  const TileProgram& program_;
  const MapKernel& kernel_;
  std::span<void* const> arrays_;
  std::size_t down_;  // the axis of a tile's rows
  float* registers_;
  std::int64_t rows_ = 0;
  std::int64_t columns_ = 0;
  std::array<void*, MapKernel::kMostOperands> addresses_;
  std::array<const float*, MapKernel::kMostInstructions> values_;
  std::array<Holding, MapKernel::kMostInstructions> loaded_;
  std::array<Holding, MapKernel::kMostOperands> gathered_;
};

TileProgram::TileProgram(MapKernel kernel)
    : kernel_(std::move(kernel)),
      tile_rows_(std::max<std::int64_t>(kTileValues / kernel_.extents.back(), 1)),
      tile_columns_(std::min(kernel_.extents.back(), kTileValues)),
      lines_(kernel_.instructions.size()) {
  std::int64_t stride = 1;
  for (std::size_t axis = kernel_.extents.size(); axis-- > 0; stride *= kernel_.extents[axis]) {
    index_strides_[axis] = stride;
  }
  tile_rows_ = std::min(tile_rows_, kernel_.extents.end()[-2]);
  find_direct_output();
  assign_registers();
}

bool TileProgram::is_dense_in_tiles(std::size_t operand) const {
  const auto& strides = kernel_.operands[operand].strides;
  return strides.back() == 1 && (tile_rows_ == 1 || strides.end()[-2] == tile_columns_);
}

// Only the last instruction, since an output may lie over an input that is read where it lies.
void TileProgram::find_direct_output() {
  const auto is_computed = [&](const MapKernel::Output& output) {
    return kernel_.instructions[output.instruction].function >= kFirstComputed;
  };
  if (!std::ranges::all_of(kernel_.outputs, is_computed)) return;
  for (const auto& [instruction, operand, fold] : kernel_.outputs) {
    if (instruction + 1U == lines_.size() && fold == Fold::kNone && is_dense_in_tiles(operand) &&
        kernel_.operands[operand].element != Element::kBfloat16) {
      lines_.back().direct_output = operand;
    }
  }
}

void TileProgram::assign_registers() {
  std::vector<std::size_t> last_use(lines_.size());
  for (std::size_t i = 0; i < lines_.size(); ++i) {
    for (const std::uint8_t argument : arguments_of(kernel_.instructions[i]))
      last_use[argument] = i;
  }
  for (const MapKernel::Output& output : kernel_.outputs) {
    last_use[output.instruction] = lines_.size();
    const bool gathers =
        output.fold != Fold::kNone && tile_rows_ > 1 && kernel_.is_folded.end()[-2];
    accumulators_.push_back(gathers ? registers_++ : -1);
  }
  std::vector<int> free;
  for (std::size_t i = 0; i < lines_.size(); ++i) {
    const MapKernel::Instruction& instruction = kernel_.instructions[i];
    Line& line = lines_[i];
    if (instruction.function == Function::kLoad) {
      const std::size_t operand = instruction.arguments[0];
      // One that is written out beside others could be written over first.
      const bool is_exposed =
          last_use[i] == lines_.size() && kernel_.outputs.size() > 1 &&
          std::ranges::count(kernel_.outputs, Fold::kNone, &MapKernel::Output::fold) > 0;
      if (!is_exposed && is_dense_in_tiles(operand) &&
          kernel_.operands[operand].element ==
              (instruction.as_integer ? Element::kInt32 : Element::kFloat32)) {
        continue;
      }
    }
    if (instruction.function < kFirstComputed) {
      line.place = registers_++;
      continue;
    }
    line.loop = loop_of(instruction.function);
    for (const std::uint8_t argument : arguments_of(instruction)) {
      if (last_use[argument] != i || lines_[argument].loop == nullptr) continue;
      free.push_back(lines_[argument].place);
      last_use[argument] = 0;
    }
    if (free.empty()) free.push_back(registers_++);
    line.place = free.back();
    free.pop_back();
  }
}

void TileProgram::run(std::span<void* const> arrays, std::size_t axis, std::int64_t first,
                      std::int64_t end) const {
  const std::size_t rank = kernel_.extents.size();
  Extents start{};
  Extents stop{};
  Extents step;
  std::ranges::copy(kernel_.extents, stop.begin());
  start[axis] = first;
  stop[axis] = end;
  step.fill(1);
  step[rank - 2] = tile_rows_;
  step[rank - 1] = tile_columns_;
  Pass pass(*this, arrays, tile_rows_ * tile_columns_);
  for (Extents place = start;;) {
    pass.run_tile(place, std::min(tile_rows_, stop[rank - 2] - place[rank - 2]),
                  std::min(tile_columns_, stop[rank - 1] - place[rank - 1]));
    std::size_t moved = rank - 1;
    while ((place[moved] += step[moved]) >= stop[moved]) {
      if (moved == 0) return pass.finish();
      place[moved] = start[moved];
      --moved;
    }
  }
}

}  // namespace stoker::trainer
