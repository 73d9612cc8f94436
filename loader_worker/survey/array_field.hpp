// Puts a field that is read from arrays into the catalog, and says what reading it costs.
#pragma once

#include <map>
#include "common/shm/pulse.hpp"
#include "loader_worker/array/catalog.hpp"
#include "loader_worker/survey/field_joiner.hpp"

namespace stoker {

// The catalog and the index, as they grow.
class ArrayCataloguer {
 public:
  ArrayCataloguer(CatalogWriter& catalog, Survey& survey, Pulse& pulse)
      : catalog_(catalog), survey_(survey), pulse_(pulse) {}

  // To the catalog's latest field. `field` is the joiner's, and has its grain.
  void add(const FieldJoiner& joiner, const SurveyedField& wanted, std::span<const PartOf> parts,
           FieldSurvey& field);
  // The places of a sparse field, as the catalog's latest field.
  void add_places(std::span<const PartOf> parts, FieldSurvey& field);

 private:
  using MakeRecipe = std::function<Recipe()>;

  void add_lists(std::span<const PartOf> parts, FieldSurvey& field);
  void add_sources(const PartOf& part, const MakeRecipe& make_recipe, const Interpretation& owner,
                   FieldSurvey& field);
  std::uint32_t recipe_number(const MakeRecipe& make_recipe, const Interpretation& owner,
                              const Layout& layout);

  CatalogWriter& catalog_;
  Survey& survey_;
  Pulse& pulse_;
  std::unordered_map<std::uint64_t, std::uint64_t> index_starts_;
  std::map<std::pair<const Interpretation*, const Layout*>, std::uint32_t> recipes_;  // of a field
};

}  // namespace stoker
