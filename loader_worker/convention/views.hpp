// Arrays that are made of others as they are read. They throw Unreadable.
#pragma once

#include <memory>

#include "loader_worker/array/format.hpp"
#include "loader_worker/array/recipe.hpp"

namespace stoker {

std::unique_ptr<Node> open_view(const File& file, const View& view);

// Its key and its file are those of the first array that it is made of.
class ComposedArray : public Node {
 public:
  const ArrayFacts* array() const override { return &facts_; }
  std::uint64_t key() const override { return key_; }
  KnownFile file() const override { return file_; }
  Origins origins() override { return origins_; }

 protected:
  ArrayFacts& facts() { return facts_; }
  // Each of those arrays passes through here.
  std::unique_ptr<Node> take(std::unique_ptr<Node> part);
  // Rows that share compressed chunks are best read together.
  void follow_chunks_of(const ArrayFacts& part);

 private:
  ArrayFacts facts_{.storage = Storage::kComposed, .has_fill_value = true};
  std::uint64_t key_ = 0;
  KnownFile file_;
  Origins origins_;
};

std::unique_ptr<Node> open_sparse(const File& file, const View& view);

}  // namespace stoker
