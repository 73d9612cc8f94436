// What a kernel does to one value: functions, casts and random draws.
#include <cmath>
#include <numeric>

#include "tests/unit/trainer/backend_fixture.hpp"
#include "trainer/ops/map.hpp"
#include "trainer/ops/reduce.hpp"

namespace stoker::trainer {
namespace {

constexpr double kInfinity = INFINITY;

TEST_P(Conformance, ComputesEveryFunctionAlsoOfNanAndInfinities) {
  // All of them are bfloat16 too.
  const Doubles edges{NAN,  kInfinity, -kInfinity, 0,  -0.0, 1,   -1,     0.5,     -0.5,   2.5,
                      -1.5, 3,         -30,        80, -200, 200, 0x1p30, -0x1p30, 0x1p-30};
  for (const Element element : {Element::kFloat32, Element::kBfloat16}) {
    for (int number = static_cast<int>(Function::kNegate);
         number <= static_cast<int>(kLastFunction); ++number) {
      const auto function = static_cast<Function>(number);
      if (function == Function::kBelow || function == Function::kDraw) continue;
      SCOPED_TRACE(testing::Message() << "the function " << number << " of " << bytes_of(element));
      Computation computation;
      // Many times over, so that vector code meets each too.
      Doubles values = computation.multiples(70, 128, 0.0625);
      for (int i = 0; i < 3; ++i) values.insert(values.end(), edges.begin(), edges.end());
      const Tensor a = computation.input({values.size()}, values, element);
      const Tensor b = computation.input({edges.size(), 1}, edges, element);
      const Tensor c = computation.input({3, 1, 1}, {NAN, -kInfinity, 2}, element);
      const int arity = arity_of(function);
      computation.output(arity == 1   ? ops::apply(function, {a})
                         : arity == 2 ? ops::apply(function, {a, b})
                                      : ops::apply(function, {a, b, c}));
      expect_as_reference(computation, {element == Element::kFloat32 ? 1e-5 : 0x1p-7, 1e-30});
    }
  }
}

TEST_P(Conformance, ReducesWithoutHidingANan) {
  for (const std::size_t place : {0, 40, 699}) {
    Computation computation;
    Doubles values(2100, -kInfinity);
    values[place] = NAN;
    values[700 + place] = kInfinity;
    const Tensor x = computation.input({3, 700}, values);
    for (const Axes& axes : {Axes{0}, {1}, {0, 1}}) {
      for (const auto reduce : {ops::sum, ops::max, ops::min}) computation.output(reduce(x, axes));
    }
    expect_as_reference(computation, kExactly);
  }
}

template <typename Stored>
Tensor raw_field(Computation& computation, Element element, const std::vector<Stored>& values) {
  return computation.graph.leaf({computation.add_bytes(element, as_bytes(std::span(values)))},
                                element, {values.size()});
}

TEST_P(Conformance, ConvertsEveryTypeToFloatAndToInteger) {
  using enum Element;
  Computation all;
  const auto expect_casts = [&](Tensor field, const Doubles& floats, const Doubles& integers) {
    SCOPED_TRACE(static_cast<int>(field.element()));
    expect_near(result_of(all, ops::as_float32(field)), floats, kExactly);
    EXPECT_EQ(result_of(all, ops::cast(field, kInt32)), integers);
  };
  constexpr int kOdd = (1 << 24) + 1;
  expect_casts(raw_field<std::uint8_t>(all, kBool, {0, 1, 2}), {0, 1, 1}, {0, 1, 1});
  expect_casts(raw_field<std::int8_t>(all, kInt8, {-128, 127}), {-128, 127}, {-128, 127});
  expect_casts(raw_field<std::uint8_t>(all, kUInt8, {0, 255}), {0, 255}, {0, 255});
  expect_casts(raw_field<std::int16_t>(all, kInt16, {-32768, 5}), {-32768, 5}, {-32768, 5});
  expect_casts(raw_field<std::uint16_t>(all, kUInt16, {65535, 5}), {65535, 5}, {65535, 5});
  expect_casts(raw_field<std::int32_t>(all, kInt32, {INT32_MIN, kOdd, -1}), {-0x1p31, 0x1p24, -1},
               {INT32_MIN, kOdd, -1});
  expect_casts(raw_field<std::uint32_t>(all, kUInt32, {UINT32_MAX, kOdd}), {0x1p32, 0x1p24},
               {INT32_MAX, kOdd});
  expect_casts(raw_field<std::int64_t>(all, kInt64, {INT64_MIN, kOdd, 1L << 32}),
               {-0x1p63, 0x1p24, 0x1p32}, {INT32_MIN, kOdd, INT32_MAX});
  expect_casts(raw_field<std::uint64_t>(all, kUInt64, {UINT64_MAX, 5}), {0x1p64, 5},
               {INT32_MAX, 5});
  expect_casts(
      raw_field<std::uint16_t>(all, kFloat16, {0, 1, 0x0400, 0xc100, 0x7bff, 0xfc00, 0x7e00}),
      {0, 0x1p-24, 0x1p-14, -2.5, 65504, -kInfinity, NAN},
      {0, 0, 0, -2, 65504, INT32_MIN, INT32_MIN});
  expect_casts(raw_field<std::uint16_t>(all, kBfloat16, {0x3f80, 0xc020, 0x7f80}),
               {1, -2.5, kInfinity}, {1, -2, INT32_MAX});
  expect_casts(raw_field<float>(all, kFloat32, {0.1F, -3.9F, 3e9F, NAN}), {0.1F, -3.9F, 3e9F, NAN},
               {0, -3, INT32_MAX, INT32_MIN});
  expect_casts(raw_field<double>(all, kFloat64, {0.1, kOdd, 1e300}), {0.1F, 0x1p24, kInfinity},
               {0, kOdd, INT32_MAX});
}

TEST_P(Conformance, RoundsToTheNearestBfloat16AndKeepsANan) {
  Computation computation;
  const Tensor x = raw_field<std::uint32_t>(
      computation, Element::kFloat32,
      {0x3f808000, 0x3f818000, 0x3f808001, 0xbf807fff, 0x7f7fffff, 0x7fffffff, 0x7f800001});
  expect_near(result_of(computation, ops::cast(x, Element::kBfloat16)),
              {1, 1 + 0x1p-6, 1 + 0x1p-7, -1, kInfinity, NAN, NAN}, kExactly);
}

TEST_P(Conformance, DrawsIndependentValuesOfEachDistribution) {
  const Shape shape{4, 10'001};
  Computation computation;
  const auto key = [&](double low, double high) {
    return ops::RandomKey{computation.input({}, {low}, Element::kInt32),
                          computation.input({}, {high}, Element::kInt32)};
  };
  const Tensor bits = ops::random_bits(key(-123'456'789, 987'654'321), shape, 0.25);
  const Tensor flat = ops::reshape(bits, {bits.size()});
  const auto with_neighbour = [&](std::int64_t apart) {
    return ops::slice(flat, 0, 0, 30'000) * ops::slice(flat, 0, apart, 30'000);
  };
  const Tensor uniform = ops::random_uniform(key(1, 2), shape);
  const Tensor normal = ops::random_normal(key(3, 4), shape);
  std::vector<Tensor> means;
  const std::vector<Tensor> draws{
      bits,
      with_neighbour(1),
      with_neighbour(16),
      with_neighbour(10'001),
      bits * ops::random_bits(key(-123'456'789, 987'654'320), shape, 0.25),
      uniform,
      ops::square(uniform),
      normal / 4,
      ops::square(normal) / 4,
      ops::less(1, normal)};
  means.reserve(draws.size());
  for (const Tensor& x : draws) {
    means.push_back(ops::total(x) / static_cast<double>(x.size()));
  }
  expect_near(result_of(computation, ops::stack(means, 0)),
              {0.25, 0.0625, 0.0625, 0.0625, 0.0625, 0.5, 1.0 / 3, 0, 0.25, 0.1587}, {0.006});
}

}  // namespace
}  // namespace stoker::trainer
