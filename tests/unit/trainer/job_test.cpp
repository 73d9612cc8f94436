#include "trainer/job/job.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "trainer/job/resolved_job.hpp"

namespace stoker::trainer {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view kJob = R"({
  "train": {"files": "train.h5", "fields": ["x", "y"]},
  "model": {"class_name": "Sequential", "config": {"layers": [
    {"class_name": "InputLayer", "config": {"batch_shape": [null, 8, 2]}},
    {"class_name": "Conv1D", "config": {"filters": 2, "kernel_size": 3}},
    {"class_name": "Flatten"},
    {"class_name": "Dense", "config": {"units": 3}}]}},
  "inputs": ["x"], "targets": ["y"], "loss": "mse"})";

constexpr std::string_view kTwoOutputs = R"({"targets": ["y", "y"],
  "model": {"class_name": "Functional", "config": {"layers": [
    {"class_name": "Dense", "name": "b", "config": {"units": 1}, "inbound_nodes": [[["a", 0, 0]]]},
    {"class_name": "Dense", "name": "a", "config": {"units": 1}, "inbound_nodes": [[["x", 0, 0]]]},
    {"class_name": "InputLayer", "name": "x", "config": {"shape": [2]}}],
    "input_layers": ["x", 0, 0], "output_layers": [["b", 0, 0], ["a", 0, 0]]}}})";

Json job_with(std::initializer_list<std::string_view> patches) {
  Json json = Json::parse(kJob);
  for (const std::string_view patch : patches) json.merge_patch(Json::parse(patch));
  return json;
}

Job parsed(std::initializer_list<std::string_view> patches) {
  return parse_job(job_with(patches), "/jobs/first.json");
}

std::string refusal(const Json& job) {
  try {
    parse_job(job, "/jobs/first.json");
  } catch (const SpecError& error) {
    return error.what();
  }
  return "accepted";
}

// `pointer` starts at the model's list of layers.
std::string layer_refusal(const std::string& pointer, std::string_view value,
                          std::string_view patch = "{}") {
  Json job = job_with({patch});
  job[Json::json_pointer("/model/config/layers/" + pointer)] = Json::parse(value);
  return refusal(job);
}

std::vector<std::string> history_keys(const Job& job) {
  std::vector<std::string> names;
  for (const ScoreName& score : job.history_names()) names.push_back(score.name);
  return names;
}

TEST(Job, HasDefaultsAndPathsThatStartAtItsFile) {
  const Job job = parsed({});
  EXPECT_EQ(job.output, "/jobs/runs/first");
  EXPECT_EQ(job.train.directory, "/jobs");
  EXPECT_EQ(job.epochs, 1);
  EXPECT_EQ(job.objective.optimizer.learning_rate, 0.001);
  EXPECT_EQ(job.device.kind, DeviceChoice::Kind::kAuto);
  EXPECT_EQ(parsed({R"({"device": "cuda:3"})"}).device.number, 3);
}

TEST(Job, RefusesAWrongKeyByName) {
  const std::vector<std::pair<std::string_view, std::string_view>> cases{
      {R"({"epocs": 3})", R"(Did you mean "epochs"?)"},
      {R"({"class_weight": {"cat": 2}})", R"(names the class "cat")"},
      {R"({"class_weight": {"1": -2}})", R"("class_weight.1" must be 0 or more)"},
      {R"({"class_weight": [1, 2]})", "a map from classes to weights"},
      {R"({"loss": null})", R"("loss" is missing)"},
      {R"({"loss": "hinge"})", R"(the loss "hinge" at "loss" is not implemented)"},
      {R"({"loss": "binary_accuracy"})", R"(the loss "binary_accuracy")"},
      {R"({"loss": {"name": "mse", "reduction": "sum"}})", R"("reduction": "sum")"},
      {R"({"loss": {"name": "bce", "label_smoothing": 2}})", "must be from 0 to 1"},
      {R"({"loss": {"name": "huber", "delta": 0}})", R"("loss.delta" must be above 0)"},
      {R"({"loss": {"class_name": "Huber", "module": "mine"}})", R"(the loss "mine.Huber")"},
      {R"({"metrics": ["r2_score"]})", R"(the metric "r2_score")"},
      {R"({"metrics": [{"name": "auc", "curve": "PR"}]})", R"("curve": "PR")"},
      {R"({"metrics": [{"name": "recall", "class_id": 1}]})", R"("class_id": 1)"},
      {R"({"metrics": ["sparse_categorical_accuracy"]})", "need different targets"},
      {R"({"optimizer": "lion"})", R"(the optimizer "lion")"},
      {R"({"optimizer": {"name": "sgd", "clipnorm": 1, "clipvalue": 1}})", "Keep one"},
      {R"({"optimizer": {"name": "sgd", "beta_1": 0.5}})", R"("beta_1": 0.5)"},
      {R"({"optimizer": {"name": "adam", "use_ema": true}})", R"("use_ema": true)"},
      {R"({"optimizer": {"name": "sgd", "gradient_accumulation_steps": 2}})", "accumulation_steps"},
      {R"({"optimizer": {"name": "sgd", "learning_rate": {"name": "Mine"}}})",
       R"(schedule "Mine")"},
      {R"({"optimizer": {"name": "adam", "learningrate": 1}})", R"(Did you mean "learning_rate"?)"},
      {R"({"optimizer": {"name": "adam", "beta_1": 1}})", R"("optimizer.beta_1" must be)"},
      {R"({"inputs": ["x", "x"]})", R"("inputs" lists 2, but the model's inputs are)"},
      {R"({"targets": ["z"]})", R"("targets" names "z", which is not a field of "train")"},
      {R"({"validation": {"fields": ["x"]}})", R"(not a field of "validation")"},
      {R"({"early_stopping": {}})", R"(or add "validation")"},
      {R"({"device": "cuda:x"})", R"("device" must be)"},
      {R"({"device": "cuda:"})", R"("device" must be)"},
      {R"({"epochs": 0})", R"("epochs" must be)"},
      {R"({"model": {"config": {"trainable": false}}})", "no weights to train"},
      {R"({"model": "absent.keras"})", "/jobs/absent.keras: No such file"},
      {R"({"model": {"class_name": "MyNet"}})", R"(the model class "MyNet")"}};
  for (const auto& [patch, message] : cases) {
    EXPECT_THAT(refusal(job_with({patch})), HasSubstr(std::string(message))) << patch;
  }
}

TEST(Job, RefusesALayerOrOptionByName) {
  const std::vector<std::array<std::string, 3>> cases{
      {"1/class_name", R"("Hashing")", R"(the layer "Hashing" at "model.config.layers[1]")"},
      {"1/class_name", R"("Lambda")", "docs/wiring.md"},
      {"1/module", R"("keras.src.ops.nn")", R"(the operation "keras.ops.Conv1D")"},
      {"1/config/activity_regularizer", R"("orthogonal")", R"(the regularizer "orthogonal")"},
      {"1/module", R"("mine")", R"(the layer "mine.Conv1D")"},
      {"1/config/kernel_regularizer", R"("orthogonal")", R"(the regularizer "orthogonal")"},
      {"1/config/bias_initializer", R"("orthogonal")", "only a matrix can be"},
      {"1/config/activation", R"("mine")", R"(the activation "mine")"},
      {"1/config/dtype", R"("mixed_float16")", "does not compute in"},
      {"1/config/stride", "2", R"(Did you mean "strides"?)"},
      {"1/config/kernel_size", "[3, 3]", "a list of 1"},
      {"1/config/kernel_size", "9", "does not fit its input of (8, 2)"},
      {"1/class_name", R"("Conv2D")", "takes samples with 3 axes"},
      {"3/config/units", "null", R"(has no "units")"},
      {"3/config/units", "1000000000", "Shrink the model"}};
  for (const auto& [pointer, value, message] : cases) {
    EXPECT_THAT(layer_refusal(pointer, value), HasSubstr(message)) << pointer;
  }
}

TEST(Job, RefusesWhatALayerWouldOtherwiseIgnore) {
  const std::vector<std::array<std::string, 3>> cases{
      {"LSTM", R"("units": 2, "stateful": true)", R"("stateful": true)"},
      {"Bidirectional", R"("layer": {"class_name": "Dense"})", R"(the layer "Dense")"},
      {"Bidirectional",
       R"("layer": {"class_name": "GRU", "config": {"units": 2, "dtype": "float16"}})",
       R"(the dtype "float16")"},
      {"RNN", R"("cell": {"class_name": "MyCell"})", R"(the layer "MyCell")"},
      {"RNN", R"("return_state": true, "cell": {"class_name": "StackedRNNCells", "config": {
          "cells": [{"class_name": "GRUCell", "config": {"units": 2}}]}})",
       "returns no state"},
      {"TimeDistributed", R"("layer": {"class_name": "ReLU", "config": {"dtype": "float16"}})",
       R"("time_distributed/re_lu" (ReLU) has the dtype "float16")"},
      {"Sequential", R"("layers": [{"class_name": "ReLU", "config": {"dtype": "float16"}}])",
       R"("sequential/re_lu" (ReLU) has the dtype "float16")"},
      {"Embedding", R"("input_dim": 3, "output_dim": 2, "lora_rank": 1)", R"("lora_rank": 1)"},
      {"BatchNormalization", R"("renorm": true)", R"("renorm": true)"}};
  for (const auto& [name, config, message] : cases) {
    const std::string line = layer_refusal(
        "1", fmt::format(R"({{"class_name": "{}", "config": {{{}}}}})", name, config));
    EXPECT_THAT(line, HasSubstr(message));
    EXPECT_THAT(line, HasSubstr("Loader.keras()"));
  }
}

TEST(Job, RefusesALayerThatMakesNoSense) {
  const std::vector<std::pair<std::string_view, std::string>> cases{
      {R"({"class_name": "Dropout", "config": {"rate": 1}})", "from 0 to below 1"},
      {R"({"class_name": "Dropout"})", R"(has no "rate")"},
      {R"({"class_name": "Reshape", "config": {"target_shape": [-1, 3]}})", "cannot make [-1,3]"},
      {R"({"class_name": "Reshape", "config": {"target_shape": [-1, -1]}})", "target_shape[1]"},
      {R"({"class_name": "Rescaling", "config": {"scale": [1, 2, 3]}})", "the shape (3,)"},
      {R"({"class_name": "Subtract"})", "takes two inputs, not 1"},
      {R"({"class_name": "Softmax", "config": {"axis": 0}})", "along axis 0"},
      {R"({"class_name": "GRU", "config": {"units": 1, "return_state": true}})", "gives 2 results"},
      {R"({"class_name": "MultiHeadAttention", "config": {"num_heads": 1, "key_dim": 1}})",
       R"(needs a "value")"},
      {R"({"class_name": "Attention"})", "takes a query, a value"},
      {R"({"class_name": "EinsumDense", "config": {"equation": "ab,bc->ac", "output_shape": 2}})",
       "does not fit its inputs"},
      {R"({"class_name": "EinsumDense", "config": {"equation": "abc,cd->abd", "output_shape": [7, 2]}})",
       "do not fit each other"},
      {R"({"class_name": "Sequential", "config": {"layers": [{"class_name": "InputLayer", "config": {"shape": [7, 2]}}]}})",
       "gets samples of (8, 2)"}};
  for (const auto& [layer, message] : cases) {
    EXPECT_THAT(layer_refusal("1", layer), HasSubstr(message));
  }
}

TEST(Job, RefusesBrokenWiring) {
  const std::vector<std::array<std::string, 3>> cases{
      {"1/inbound_nodes", R"([[["b", 0, 0]]])", "depends on its own result"},
      {"1/inbound_nodes", R"([[["x", 1, 0]]])", "has no call number 1"},
      {"1/inbound_nodes", R"([[["w", 0, 0]]])", "the name of one of the model's layers"},
      {"1/inbound_nodes", R"([[["x", 0, 0], ["x", 0, 0]]])", "takes one input, not 2"},
      {"1/inbound_nodes", R"([[["x", 0, 0, {"mask": 1}]]])", R"(has "mask")"},
      {"1/inbound_nodes", R"([[["x", 0, 1]]])", "gives 1 result"},
      {"1/name", R"("b")", R"(two layers named "b")"},
      {"3", R"({"class_name": "Flatten", "inbound_nodes": [[["x", 0, 0]]]})", "leads to no output"},
      {"3", R"({"class_name": "InputLayer", "config": {"shape": [1]}})", "is listed 0 times"}};
  for (const auto& [pointer, value, message] : cases) {
    EXPECT_THAT(layer_refusal(pointer, value, kTwoOutputs), HasSubstr(message)) << value;
  }
}

TEST(Job, NamesLayersAroundThoseThatHaveNames) {
  Json json = job_with({});
  json["model"]["config"]["layers"][2]["name"] = "dense";
  EXPECT_THAT(parse_job(json, "job.json").model.architecture().outputs.names,
              ElementsAre("dense_1"));
}

TEST(Job, SortsLayersFromTheInputsToTheOutputs) {
  const Job job = parsed({kTwoOutputs});
  std::string order;
  for (const Layer& layer : job.model.architecture().layers) order += layer.name;
  EXPECT_EQ(order, "xab");
}

TEST(Job, NamesScoresAsKerasDoes) {
  EXPECT_THAT(history_keys(parsed({R"({"metrics": ["mae", "acc"], "validation": {}})"})),
              ElementsAre("loss", "mae", "acc", "val_loss", "val_mae", "val_acc"));
  EXPECT_THAT(history_keys(parsed({kTwoOutputs, R"({"metrics": ["mae"]})"})),
              ElementsAre("loss", "b_loss", "a_loss", "b_mae", "a_mae"));
  EXPECT_THAT(history_keys(parsed({kTwoOutputs, R"({"metrics": ["mae", "mse"]})"})),
              ElementsAre("loss", "b_loss", "a_loss", "b_mae", "a_mse"));
  EXPECT_THAT(history_keys(parsed({kTwoOutputs, R"({"metrics": {"a": ["mae", "mae"]}})"})),
              ElementsAre("loss", "b_loss", "a_loss", "a_mae", "a_mae_1"));
}

TEST(Job, TakesCompileSettingsFromTheModelUnlessItHasItsOwn) {
  constexpr std::string_view kCompiled = R"({"model": {"compile_config": {"loss": "mae",
      "optimizer": {"class_name": "Adam", "config": {"learning_rate": 0.5}}}}})";
  const Objective own = parsed({kCompiled}).objective;
  EXPECT_EQ(own.outputs[0].loss.formula.kind, ScoreKind::kSquaredError);
  EXPECT_EQ(own.optimizer.learning_rate, 0.5);
  EXPECT_EQ(parsed({kCompiled, R"({"loss": null})"}).objective.outputs[0].loss.formula.kind,
            ScoreKind::kAbsoluteError);
}

TEST(Job, ResolvesToAJobThatMeansTheSame) {
  constexpr std::string_view kSettings = R"({"cpus": "0", "threads": 1, "validation": {},
      "metrics": [["accuracy"], [{"name": "binary_accuracy", "threshold": 0.25}]],
      "loss": {"a": "mae", "b": {"name": "bce", "from_logits": true}}, "loss_weights": [2, 3],
      "early_stopping": {"monitor": "val_b_accuracy", "restore_best_weights": true}})";
  const Job job = parsed({kTwoOutputs, kSettings});
  const Job again = parse_job(Json::parse(resolved_job_text(job)), "/elsewhere/resolved.json");
  EXPECT_EQ(resolved_job_text(again), resolved_job_text(job));
  EXPECT_TRUE(again.early_stopping->monitor.higher_is_better);
  EXPECT_TRUE(again.objective.outputs[0].loss.formula.from_logits);

  const auto identity_with = [&](std::string_view patch) {
    return run_identity(parsed({kTwoOutputs, kSettings, patch}), 100);
  };
  EXPECT_EQ(identity_with(R"({"epochs": 9, "optimizer": {"name": "adam", "learning_rate": 1},
                              "train": {"workers": 3}, "early_stopping": {"patience": 5}})"),
            identity_with("{}"));
  EXPECT_NE(identity_with(R"({"train": {"seed": 1}})"), identity_with("{}"));
  EXPECT_EQ(identity_with(R"({"optimizer": "adamw", "seed": 1})"), identity_with("{}"));
  EXPECT_NE(identity_with(R"({"optimizer": "rmsprop"})"), identity_with("{}"));
  EXPECT_NE(identity_with(R"({"loss_weights": [2, 4]})"), identity_with("{}"));
}

}  // namespace
}  // namespace stoker::trainer
