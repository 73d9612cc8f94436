#include <fmt/format.h>
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <set>

#include "trainer/job/job.hpp"
#include "trainer/job/resolved_job.hpp"

namespace stoker::trainer {
namespace {

using testing::HasSubstr;

// `layer` is called with `call`, in which X stands for an input of (4, 6). A Dense follows it.
Json model_around(const Json& layer, std::string call, std::string_view dtype = "float32") {
  for (std::size_t place = 0; (place = call.find('X')) != std::string::npos;) {
    call.replace(place, 1, R"({"config": {"keras_history": ["x", 0, 0]}})");
  }
  Json model = Json::parse(R"({"class_name": "Functional", "config": {"layers": [
      {"class_name": "InputLayer", "name": "x", "config": {"shape": [4, 6]}},
      {"class_name": "Dense", "name": "z", "config": {"units": 1}, "inbound_nodes": [[["y", 0, 0]]]}],
      "input_layers": ["x", 0, 0], "output_layers": ["z", 0, 0]}})");
  Json& layers = model["config"]["layers"];
  layers[0]["config"]["dtype"] = dtype;
  layers.push_back(layer);
  layers[2]["name"] = "y";
  layers[2]["inbound_nodes"] = Json::array({Json::parse(call)});
  return model;
}

Json entry_of(std::string_view class_name, std::string_view config = "") {
  return {{"class_name", class_name}, {"config", Json::parse(fmt::format("{{{}}}", config))}};
}

Json sequential_of(const std::vector<Json>& layers) {
  return {{"class_name", "Sequential"}, {"config", {{"layers", layers}}}};
}

Json operation_model(std::string_view name, std::string_view config, std::string_view arguments,
                     std::string_view dtype = "float32") {
  Json operation = entry_of(name, config);
  operation["module"] = "keras.src.ops.numpy";
  return model_around(operation, fmt::format(R"({{"args": [{}]}})", arguments), dtype);
}

Job job_of_model(const Json& model) {
  Json job = Json::parse(R"({"train": {"files": "a.h5"}, "inputs": "x", "targets": "y",
                             "loss": "mse", "cpus": "0", "threads": 1})");
  job["model"] = model;
  return parse_job(job, "/jobs/first.json");
}

std::string refusal_of_model(const Json& model) {
  try {
    job_of_model(model);
  } catch (const SpecError& error) {
    return error.what();
  }
  return "accepted";
}

std::string identity_of_model(const Json& model) {
  return run_identity(job_of_model(model), 100).at("model");
}

TEST(Wiring, RefusesAnOperationThatMakesNoSense) {
  const std::vector<std::array<std::string, 4>> cases{
      {"Add", "", "X", "too few operands"},
      {"Add", "", "X, X, X", "a call with fewer arguments"},
      {"Add", "", "1, 2", "at least one input"},
      {"Add", "", "X, [1, 2]", "cannot broadcast"},
      {"Add", "", "X, [X, X]", R"(takes a tensor or numbers as "x2")"},
      {"Add", "", R"(X, "one")", "a tensor, a number, an array or a slice"},
      {"Add", "", R"(X, {"class_name": "__numpy__", "config": {"value": [[1], 2]}})",
       "an array of numbers"},
      {"Sum", R"("axis": 3)", "X", "along axis 3 of 3 axes"},
      {"Sum", R"("axis": [1, -2])", "X",
       R"("y" (Sum) is wrong: "config.axis" must be axes that differ)"},
      {"Sum", R"("where": 1)", "X", R"(has "where": 1)"},
      {"Sum", "", "X", "takes tensors with a batch axis"},
      {"Clip", R"("x_min": 0)", "X", R"(has no "x_max")"},
      {"Cast", R"("dtype": "float16")", "X", "float32, bfloat16, bool or an integer type"},
      {"Cast", R"("dtype": "uint8")", "X", "may wrap around"},
      {"GetItem", "", "X, [0, 0, 0, 0]", "more indices than"},
      {"GetItem", "", "X, [0, 4]", "more than there is"},
      {"GetItem", "", "X, X", "only whole numbers"},
      {"GetItem", "", R"(X, {"class_name": "__slice__", "config": {"step": 0}})", "takes nothing"},
      {"Reshape", R"("newshape": [-1, 5])", "X", "cannot make"},
      {"Reshape", R"("newshape": [-1, 0])", "X", "one may be -1"},
      {"Squeeze", R"("axis": 1)", "X", "cannot make"},
      {"Transpose", R"("axes": [0, 1])", "X", "each axis of its input once"},
      {"Moveaxis", R"("source": [1, 2], "destination": 1)", "X", "a place for each axis"},
      {"DepthToSpace", R"("block_size": 2)", "X", "fill its blocks"},
      {"Norm", R"("ord": 2, "axis": [1, 2])", "X", "along one axis"},
      {"Resize", R"("size": [2, 2])", "X", "takes images"},
      {"Split", R"("indices_or_sections": 3, "axis": 1)", "X", "cannot split 4 values into 3"},
      {"Pad", R"("pad_width": [[0, 0], [4, 0], [0, 0]], "mode": "reflect")", "X",
       "more than there is"},
      {"Pad", R"("pad_width": 1, "mode": "edge")", "X", R"("reflect" or "symmetric")"},
      {"Tile", R"("repeats": [1, 1e12, 1e12])", "X", "Shrink the model"},
      {"Einsum", R"("subscripts": "bii->bi")", "X", "an axis twice"},
      {"Einsum", R"("subscripts": "bij,bjk->bik")", "X", "a term for each input"},
      {"Einsum", R"("subscripts": "bij,bjk->bik")", "X, X", "cannot broadcast"}};
  for (const auto& [name, config, arguments, message] : cases) {
    EXPECT_THAT(refusal_of_model(operation_model(name, config, arguments)), HasSubstr(message))
        << name << " of " << arguments;
  }
}

TEST(Wiring, RefusesIntegersWhereFloatsWouldGiveOtherResults) {
  const std::vector<std::tuple<std::string, std::string, std::string, bool>> cases{
      {"Add", "X, 1", "uint8", false},        {"Add", "X, 1.0", "uint8", true},
      {"Multiply", "X, X", "int16", false},   {"Multiply", "X, X", "bool", true},
      {"Divide", "X, X", "int32", true},      {"Maximum", "X, 3", "uint32", false},
      {"Maximum", "X, 3", "int16", true},     {"Add", "X, X", "bool", false},
      {"Power", "X, 2", "int32", false},      {"Add", "X, 1", "int32", true},
      {"Equal", "X, X", "uint32", false},     {"Equal", "X, 16777216", "int64", false},
      {"Equal", "X, 16777215", "int64", true}};
  for (const auto& [name, arguments, dtype, is_taken] : cases) {
    EXPECT_THAT(refusal_of_model(operation_model(name, "", arguments, dtype)),
                HasSubstr(is_taken ? "accepted" : "would compute in its input's integers"))
        << name << " of " << arguments << " in " << dtype;
  }
}

// Keras before 3.16 writes the flag for every Dropout, and overrides it.
TEST(Wiring, PinsACallToInferenceWhereTheFlagWasMeant) {
  const auto is_pinned = [](const Json& layer, bool is_since_316) {
    const Json model =
        model_around(layer, R"({"args": [X], "kwargs": {"training": false, "mask": null}})");
    return parse_architecture(JsonValue(model, "model"), true, is_since_316)
        .layers[1]
        .calls[0]
        .is_pinned;
  };
  const Json dropout = entry_of("Dropout", R"("rate": 0.5)");
  EXPECT_FALSE(is_pinned(dropout, false));
  EXPECT_TRUE(is_pinned(dropout, true));
  EXPECT_TRUE(is_pinned(sequential_of({dropout}), false));
  EXPECT_TRUE(is_pinned(entry_of("BatchNormalization"), false));
  EXPECT_FALSE(is_pinned(entry_of("BatchNormalization", R"("trainable": false)"), true));
  EXPECT_THAT(refusal_of_model(model_around(sequential_of({dropout}),
                                            R"({"args": [X], "kwargs": {"training": true}})")),
              HasSubstr(R"("training": true)"));
}

TEST(Wiring, RefusesAConstantAsALayersInput) {
  EXPECT_THAT(refusal_of_model(model_around(entry_of("Add"), R"({"args": [[X, 1]]})")),
              HasSubstr("is called with a constant"));
}

TEST(Wiring, RefusesAStateOrMaskOfAnotherShape) {
  const Json gru = entry_of("GRU", R"("units": 2)");
  EXPECT_THAT(refusal_of_model(model_around(gru, R"({"args": [X, X]})")),
              HasSubstr(R"(has states of (2,), but gets (4, 6) as "initial_state")"));
  EXPECT_THAT(refusal_of_model(model_around(gru, R"({"args": [X, [X, X]]})")),
              HasSubstr("has 1 state, but gets 2"));
  EXPECT_THAT(refusal_of_model(model_around(gru, R"({"args": [X], "kwargs": {"mask": X}})")),
              HasSubstr("gets a mask of"));
}

TEST(Wiring, TakesLongSequencesOnlyWhereTheyAreOneOperation) {
  const Json input = entry_of("InputLayer", R"("shape": [1000000, 2])");
  const Json lstm = entry_of("LSTM", R"("units": 2)");
  EXPECT_EQ(refusal_of_model(sequential_of({input, lstm})), "accepted");
  EXPECT_THAT(refusal_of_model(sequential_of({input, entry_of("Masking"), lstm})),
              HasSubstr("at most 2,048 of them"));
}

TEST(Wiring, BoundsModelsInModels) {
  Json deep = entry_of("Dense", R"("units": 1)");
  for (int depth = 0; depth < 17; ++depth) deep = sequential_of({deep});
  EXPECT_THAT(refusal_of_model(deep), HasSubstr("more than 16 deep"));

  // Each model calls the one in it eight times.
  Json busy = entry_of("Identity");
  for (int depth = 0; depth < 12; ++depth) {
    busy = model_around(busy, R"([["x", 0, 0]])");
    Json& layers = busy["config"]["layers"];
    for (int call = 0; call < 7; ++call) {
      layers[2]["inbound_nodes"].push_back(Json::parse(fmt::format(R"([["y", {}, 0]])", call)));
    }
    layers[1] =
        Json::parse(R"({"class_name": "Identity", "name": "z", "inbound_nodes": [[["y", 7, 0]]]})");
  }
  EXPECT_THAT(refusal_of_model(busy), HasSubstr("more than 100,000 calls"));

  // Each model has the one before it twice, the second time by its mark alone.
  Json doubling = sequential_of({entry_of("Identity")});
  for (int depth = 0; depth < 14; ++depth) {
    Json again = sequential_of({entry_of("Identity")});
    doubling["shared_object_id"] = again["shared_object_id"] = depth;
    doubling = sequential_of({doubling, again});
  }
  EXPECT_THAT(refusal_of_model(doubling), HasSubstr("too large or too deep"));
}

TEST(Wiring, HasTheIdentityOfOlderCheckpointsForTheirModels) {
  EXPECT_EQ(
      identity_of_model(operation_model("Add", "", "X, X")),
      R"([["InputLayer",{"shape":[4,6]},[]],["Add",{},[[0,0],[0,0]]],["Dense",{"units":1},[[1,0]]]])");
}

TEST(Wiring, HasAnotherIdentityForAnythingButNames) {
  const auto nested = [](std::string_view config, std::string_view keywords = "") {
    return model_around(sequential_of({entry_of("Dropout", config)}),
                        fmt::format(R"({{"args": [X], "kwargs": {{{}}}}})", keywords));
  };
  const std::vector<Json> models{operation_model("Subtract", "", "X, 1"),
                                 operation_model("Subtract", "", "X, 2"),
                                 operation_model("Subtract", "", "1, X"),
                                 operation_model("Cast", R"("dtype": "int32")", "X"),
                                 operation_model("Cast", R"("dtype": "bool")", "X"),
                                 nested(R"("rate": 0.5)"),
                                 nested(R"("rate": 0.25)"),
                                 nested(R"("rate": 0.5)", R"("training": false)")};
  std::set<std::string> identities;
  for (const Json& model : models) identities.insert(identity_of_model(model));
  EXPECT_EQ(identities.size(), models.size());
  EXPECT_TRUE(identities.contains(identity_of_model(nested(R"("rate": 0.5, "name": "other")"))));
  EXPECT_TRUE(run_identity(job_of_model(nested(R"("rate": 0.5)")), 100).contains("seed"));
}

}  // namespace
}  // namespace stoker::trainer
