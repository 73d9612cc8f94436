// The trainer's own small HDF5 files: weights and checkpoints. Data files are the workers'
// business.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/spec/dtype.hpp"

namespace stoker::trainer {

// Every failure is an Error that names `origin`. Groups are made as paths need them.
class Hdf5File {
 public:
  // All live in memory, so a full disk is never libhdf5's to handle.
  static Hdf5File create(const std::string& origin);
  static Hdf5File from_bytes(std::string_view bytes, const std::string& origin);
  static Hdf5File open(const std::filesystem::path& path);

  Hdf5File(Hdf5File&&) noexcept;
  ~Hdf5File();

  void write(const std::string& path, const Shape& shape, std::span<const float> values);
  void write_integer(const std::string& path, std::int64_t value);
  void write_text(const std::string& path, const std::string& text);
  void add_group(const std::string& name);  // an empty one, at the root
  std::string bytes() const;

  // Empty if there is no such dataset.
  std::optional<Shape> shape(const std::string& path) const;
  void read(const std::string& path, std::span<float> values) const;
  std::int64_t read_integer(const std::string& path) const;
  std::string read_text(const std::string& path) const;

 private:
  struct State;
  explicit Hdf5File(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

struct ArrayOutline {
  std::string name;
  Shape shape;
  DType dtype;  // float32, float64 or int64
};

// A file of contiguous arrays, of any size, but for their values. Whoever writes the metadata and
// the values at their offsets has the file.
struct FileOutline {
  std::uint64_t bytes = 0;
  std::vector<std::uint64_t> array_offsets;
  std::vector<std::pair<std::uint64_t, std::string>> metadata;
};

FileOutline outline_hdf5_file(std::span<const ArrayOutline> arrays);

}  // namespace stoker::trainer
