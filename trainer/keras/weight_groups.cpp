#include "trainer/keras/weight_groups.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "common/error.hpp"
#include "trainer/keras/wiring.hpp"

namespace stoker::trainer {
namespace {

class GroupWalk {
 public:
  void visit(std::span<Layer> layers, const std::string& prefix) {
    std::map<std::string_view, std::size_t> seen;
    for (Layer& layer : layers) {
      if (layer.is_input() || layer.kind->is_operation()) continue;
      const std::string_view stem = layer.kind->stem;
      visit(layer, prefix + "layers/" + numbered(stem, seen[stem]++), layers);
    }
  }

 private:
  void visit(Layer& layer, const std::string& group, std::span<const Layer> siblings) {
    if (Layer* first = first_of(layer, siblings)) {
      become(*first, layer);
      return count(layer, static_cast<std::size_t>(std::ranges::count(layer.owners, '/')) + 1);
    }
    layer.weight_group = group;
    layer.rank = ranks_++;
    if (layer.model) visit(layer.model->layers, group + "/");
    if (layer.wrapped) visit(*layer.wrapped, group + "/layer", {});
    // Only now, so that no layer is part of itself.
    if (layer.shared_id.empty()) {
      unmarked_[{layer.name, layer.kind}].push_back(&layer);
    } else {
      marked_.emplace(layer.shared_id, &layer);
    }
  }

  // Keras marks a first use only if it meets a second in the same model or below. So where its mark
  // stands alone, the first use has just the name. Our own marks are texts, and are on every use.
  Layer* first_of(const Layer& layer, std::span<const Layer> siblings) {
    if (layer.shared_id.empty()) return nullptr;
    if (const auto known = marked_.find(layer.shared_id); known != marked_.end()) {
      return known->second;
    }
    const std::vector<Layer*>& namesakes = unmarked_[{layer.name, layer.kind}];
    const auto has_mark = [&](const Layer& sibling) {
      return sibling.has_any([&](const Layer& other) {
        return &other != &layer && other.shared_id == layer.shared_id;
      });
    };
    if (namesakes.empty() || layer.shared_id.starts_with('"') ||
        (!layer.is_later_use && std::ranges::any_of(siblings, has_mark))) {
      return nullptr;
    }
    if (namesakes.size() > 1) {
      throw SpecError(fmt::format(
          "{} is shared with one of several that have its name. Rename them.", layer.subject()));
    }
    return marked_[layer.shared_id] = namesakes.front();
  }

  // As in Keras, what a later use says of the layer itself doesn't count.
  static void become(Layer& first, Layer& later) {
    if (first.kind != later.kind) {
      throw SpecError(fmt::format(R"({} and {} have one "shared_object_id". Remove it.)",
                                  first.subject(), later.subject()));
    }
    first.is_shared = true;
    Layer same = first;
    same.name = later.name;
    same.owners = later.owners;
    same.calls = std::move(later.calls);
    later = std::move(same);
  }

  // A shared model counts at each use, since each is traced and saved in full.
  void count(const Layer& layer, std::size_t depth) {
    repeated_bytes_ += layer.config.size();
    for (const Call& call : layer.calls) repeated_bytes_ += call.json_bytes;
    if (++repeated_ > kMostLayersInAll || repeated_bytes_ > kMostInlinedBytes ||
        depth > kDeepestModel) {
      throw SpecError("the model's shared models make it too large or too deep. Shrink it.");
    }
    if (layer.wrapped) count(*layer.wrapped, depth + 1);
    if (!layer.model) return;
    for (const Layer& inner : layer.model->layers) count(inner, depth + 1);
  }

  std::size_t repeated_ = 0;
  std::size_t repeated_bytes_ = 0;
  std::map<std::string, Layer*> marked_;
  std::map<std::pair<std::string, const LayerClass*>, std::vector<Layer*>> unmarked_;
  std::size_t ranks_ = 0;
};

}  // namespace

void assign_weight_groups(Architecture& model) {
  GroupWalk().visit(model.layers, "");
}

}  // namespace stoker::trainer
